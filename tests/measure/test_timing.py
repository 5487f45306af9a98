import pytest
import torch

from warpup.lessons.flash.steps.fused import fused
from warpup.measure.contenders import compete, peers
from warpup.measure.timing import ROUNDS, time_in_turns
from warpup.measure.workload import Workload
from warpup.ops.tiles import Tiles


def test_flops_count_the_visible_scores():
    assert Workload(2, 3, 1000, 64).flops == 4 * 2 * 3 * 1000**2 * 64
    assert Workload(2, 3, 1000, 64, causal=True).flops == 2 * 2 * 3 * 1000**2 * 64
    assert Workload(1, 1, 1000, 64, True, 100).flops == 4 * 64 * (900 * 100 + 100 * 100 / 2)


@pytest.mark.gpu
def test_contenders_take_turns():
    order = []
    samples = time_in_turns({name: lambda name=name: order.append(name) for name in "ab"})
    assert all(len(times) >= ROUNDS for times in samples.values())
    assert "".join(order).count("ab") > 2


@pytest.mark.gpu
def test_what_cannot_run_is_reported_and_the_rest_go_on():
    functions = {
        "huge": lambda *x, **o: fused(*x, **o, tiles=Tiles(64, 128, stages=8)),
        "greedy": lambda *x, **o: torch.empty(2**42, device="cuda"),
        **peers(),
    }
    huge, greedy, peer, *_ = compete(functions, Workload(1, 1, 256, 128))
    assert "shared memory" in huge["skipped"]
    assert greedy["skipped"] == "out of memory"
    assert peer["ms"]
