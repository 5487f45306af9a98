"""The Hopper kernels: compiled and read, and run on the simulator and on an H100 or H200."""

from itertools import product

import pytest
import torch

import warpup
from warpup.hardware.cards import ARCHITECTURES
from warpup.lessons.hopper.experiments import ORDERS, SETTINGS, impossible, rising_inputs, setting
from warpup.lessons.hopper.kernels import ATTEMPTS, STEPS, TUNED, on_hopper, shared_bytes
from warpup.measure.fingerprint import code_digest
from warpup.measure.workload import Workload
from warpup.ops.accuracy import assert_close
from warpup.ops.attention.backends import triton_attention
from warpup.ops.attention.problem import fitted
from warpup.ops.attention.reference import check, reference
from warpup.runtime.target import Capture, using
from warpup.runtime.tensor_maps import TensorMap

KERNELS = STEPS | ATTEMPTS
SIZES = [setting[:3] for setting in SETTINGS if setting[3] == "sections"]
POSSIBLE = [size for size in SIZES if not impossible(*size)]
X = torch.empty(2, 4, 300, 128, dtype=torch.bfloat16)


def in_some_order(consumers, stages):
    return setting(consumers, stages, list(ORDERS)[(consumers + stages) % 4])


def inspect(kernel, dtype, D, causal):
    kernel = fitted(kernel, dtype, D, causal)
    compiled = warpup.compile(kernel, arch="sm_90")
    names = ("THREADS", "SHARED_BYTES", "CONSUMERS", "BLOCK_N", "STAGES")
    threads, shared, *sizes = kernel.constants(*names, arch="sm_90")
    assert shared == shared_bytes(D, *sizes)
    assert shared <= ARCHITECTURES["sm_90"].shared_per_block
    assert compiled.registers * threads <= 65_536
    assert compiled.spill_bytes == 0
    sass = compiled.sass
    assert "UTMALDG" in sass
    assert "UTMASTG" in sass
    # Where ptxas cannot keep products asynchronous, it waits after every one.
    assert sass.count("HGMMA") >= 4 * sass.count("WARPGROUP.DEPBAR")
    return sass


@pytest.mark.parametrize("D", TUNED)
@pytest.mark.parametrize("name", KERNELS)
def test_every_step_compiles(name, D):
    sass = inspect(KERNELS[name].with_settings(**TUNED[D]), torch.bfloat16, D, D == 128)
    assert ("HGMMA" in sass, "HMMA" in sass) == (name != "tma", name == "tma")


@pytest.mark.parametrize(("D", "consumers", "stages"), POSSIBLE)
def test_every_setting_of_the_widget_compiles(D, consumers, stages):
    assert "HGMMA" in inspect(in_some_order(consumers, stages), torch.bfloat16, D, True)


def test_three_consumers_do_spill_at_128():
    assert impossible(128, 3, 1)
    assert warpup.compile(setting(3, 1, "sections"), arch="sm_90").spill_bytes > 0


def launch_of(source, name):
    x = torch.empty(8, 16, 1024, 128, dtype=torch.bfloat16, device="meta")
    with using(capture := Capture("sm_90")):
        on_hopper(x, x, x, step=warpup.CudaKernel(source, name))
    ((_, grid, block, shared, *_),) = capture.launches
    return grid[0], block[0], shared


@pytest.mark.parametrize(
    ("step", "blocks", "threads"),
    [("wgmma", 1024, 256), ("specialized", 1024, 384), ("scheduled", 132, 384)],
)
def test_names_and_comments_do_not_change_the_launch(step, blocks, threads):
    source = STEPS[step].source.replace("produce(", "fetch(").replace(f"attention_{step}", "mine")
    source += "// To do: void produce(...), in a loop over gridDim.x.\n"
    assert launch_of(source, "mine") == (blocks, threads, 193 * 1024)


def test_the_launch_follows_a_readers_sizes_however_they_are_written():
    source = STEPS["specialized"].source.replace("SETTING(CONSUMERS, 2)", "3 - 2")
    assert launch_of(source, "attention_specialized") == (2048, 256, 161 * 1024)
    with pytest.raises(ValueError, match="needs `constexpr int PERSISTENT = "):
        launch_of(source.replace("PERSISTENT", "STAYS"), "attention_specialized")


def test_the_attempts_are_changes_to_the_last_kernel():
    """With its switches off, their file is the last step."""
    unchanged = ATTEMPTS["cubic"].with_settings(CUBIC=0)
    digests = {
        code_digest(warpup.compile(k, arch="sm_90")) for k in (unchanged, STEPS["optimistic"])
    }
    assert len(digests) == 1


def test_refusals_name_the_cause():
    with pytest.raises(ValueError, match=r"needs an H100 or H200 \(sm_90\); this is sm_80"):
        on_hopper(X, X, X, step=STEPS["wgmma"])
    with pytest.raises(ValueError, match=r"float16 or bfloat16.*got torch\.float32"):
        warpup.compile(on_hopper, *[X.float()] * 3, step=STEPS["tma"], arch="sm_90")
    with pytest.raises(ValueError, match="BLOCK_N must be 64 or 128"):
        warpup.compile(STEPS["wgmma"].with_settings(BLOCK_N=96), arch="sm_90")
    with pytest.raises(ValueError, match="contiguous rows"):
        TensorMap(X.mT, 64).check()
    with pytest.raises(ValueError, match="1 to 256 rows; got 512"):
        TensorMap(X, 512).check()
    with pytest.raises(ValueError, match="32, 64 or 128 bytes if it is swizzled"):
        TensorMap(X, 8, 48).check()


def inputs(device, M, N, D, *, B=1, heads=2, kv_heads=2, dtype=torch.bfloat16):
    shapes = [(B, heads, M, D), (B, kv_heads, N, D), (B, kv_heads, N, D)]
    return [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]


def sized(device, on_gpu, simulated):
    return on_gpu if device.type == "cuda" else simulated


@pytest.mark.parametrize("D", TUNED)
@pytest.mark.parametrize("name", KERNELS)
def test_every_step_is_right(hopper, name, D, poisoned_outputs):
    all_cases = product((False, True), (1, 70, 700), (1, 130, 900), [30])
    for causal, M, N, heads in sized(hopper, all_cases, [(D == 128, 200, 290, 2)]):
        x = inputs(hopper, M, N, D, heads=heads)
        o = on_hopper(*x, causal=causal, step=KERNELS[name].with_settings(**TUNED[D]))
        check(o, *x, causal=causal)


@pytest.mark.parametrize(("D", "consumers", "stages"), POSSIBLE)
def test_every_setting_is_right(hopper, D, consumers, stages, poisoned_outputs):
    x = inputs(hopper, *sized(hopper, (700, 700), (70, 400)), D, heads=sized(hopper, 60, 4))
    o = on_hopper(*x, causal=True, step=in_some_order(consumers, stages))
    check(o, *x, causal=True)


@pytest.mark.parametrize("rise", [9, 17, -30])
def test_scores_that_change_by_powers_of_two_from_tile_to_tile(hopper, rise):
    q, k, v = inputs(hopper, *sized(hopper, (300, 1500), (60, 400)), 64, dtype=torch.float16)
    q[..., 0] = rise * 8 * 0.6931
    q[:, :, ::3, 0] = 0  # other rows of the same warp stay where they are
    k[..., 0] = torch.arange(k.shape[2], device=hopper) // 128
    ours = on_hopper(q, k, v, step=STEPS["optimistic"])
    # PyTorch's own error is large here, so compare with Triton's.
    assert_close(ours, reference(q, k, v)[0], triton_attention(q, k, v))


@pytest.mark.gpu
def test_the_worst_case_is_right():
    x = rising_inputs(Workload(1, 2, 1024))
    assert_close(on_hopper(*x, step=STEPS["optimistic"]), reference(*x)[0], triton_attention(*x))
