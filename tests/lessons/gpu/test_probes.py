import statistics

import pytest
import torch

import warpup
from warpup.lessons.catalogue import experiments
from warpup.lessons.first_kernels.probes import EVERY_NTH
from warpup.lessons.gpu import probes
from warpup.lessons.gpu.probes import STAY_NS, probe
from warpup.runtime.cuda_kernel import kernel_file


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_two_blocks_of_the_placement_probe_have_room_for_their_registers(arch):
    assert warpup.compile(probe("where_and_when"), arch=arch).registers <= 32


@pytest.mark.parametrize(("name", "load"), [("chase", "LDG"), ("chase_shared", "LDS")])
def test_the_chain_is_followed_between_the_two_readings_of_the_clock(name, load):
    _, timed, _ = warpup.compile(probe("chase", name), arch="sm_90").sass.split("SR_CLOCKLO")
    assert load in timed


@pytest.mark.parametrize("name", ["read_floats", "read_float4s"])
def test_the_readers_read_everything_with_one_load_in_their_loop(device, name):
    x, totals = torch.randn(1000, device=device), torch.empty(64, device=device)
    kernel = probe("read_all", name)
    kernel[2, 32](x, totals, len(x))
    torch.testing.assert_close(totals.sum(), x.sum(), atol=1e-4, rtol=0)
    assert warpup.compile(kernel, arch="sm_90").sass.count("LDG") == 1


def test_every_nth(device):
    x, y = torch.randn(300, device=device), torch.empty(100, device=device)
    kernel_file(EVERY_NTH)[4, 32](x, y, 100, 3)
    assert torch.equal(y, x[::3])


@pytest.mark.gpu
def test_every_block_reports_a_real_sm_and_no_sm_holds_more_than_two():
    (card,), (row,) = probes.device(), probes.placement()
    blocks = list(zip(row["sm"], row["start_ns"], row["end_ns"], strict=True))
    assert len(set(row["sm"])) == card["sms"]
    for sm, start, end in blocks:
        middle = (start + end) / 2
        assert end - start >= STAY_NS
        assert sum(s == sm and a <= middle < b for s, a, b in blocks) <= 2


@pytest.mark.gpu
def test_every_part_gives_rows_with_samples():
    rows = experiments()["machine"].rows()
    assert {row["part"] for row in rows} == {*probes.PARTS, "copies", "strides"}
    for row in rows:
        for unit in {"ms", "cycles", "ns"} & set(row):
            assert statistics.median(row[unit]) > 0
