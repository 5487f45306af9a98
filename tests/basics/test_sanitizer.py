"""The kernels under NVIDIA's compute-sanitizer, on a real GPU."""

import os
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import torch

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer"),
]

TESTS = Path(__file__).parents[1]
SUITES = {
    "steps": [f"{TESTS}/basics/test_steps.py::test_ragged_and_empty_sizes"],
    "attention": [f"{TESTS}/lessons/swizzles/test_kernels.py::test_ragged_lengths"],
    "hopper": [
        f"{TESTS}/ops/attention/test_hopper_forward.py::test_blocks_that_take_several_tiles"
    ],
    "hopper_backward": [f"{TESTS}/ops/attention/test_hopper_backward.py", "-k", "whole_or_in"],
    "hopper_steps": [f"{TESTS}/lessons/hopper/test_kernels.py", "-k", "from_tile_to_tile"],
    "layers": [f"{TESTS}/ops/test_layers.py"],
    "sampler": [f"{TESTS}/ops/test_sampling.py", "-k", "ties or padding"],
    "linear": [f"{TESTS}/ops/linear/test_kernels.py", "-k", "not real_shapes"],
    "fp8_cache": [f"{TESTS}/ops/test_fp8_cache.py"],
    "experts": [f"{TESTS}/ops/test_moe.py", "-k", "not real_shapes and not two_to_the_31"],
    "latent": [f"{TESTS}/ops/test_mla.py", "-k", "not real_shapes"],
    "solutions": [f"{TESTS}/lessons/test_exercises.py"],
}
OVERRUN = """import torch, warpup
source = "__global__ void k(float* x) { x[threadIdx.x] = 1; }"
warpup.CudaKernel(source, "k")[1, 33](torch.zeros(32, device="cuda"))
torch.cuda.synchronize()"""


def sanitize(tool, *arguments):
    options = ["--tool", tool, "--report-api-errors", "no"]
    return subprocess.run(
        ["compute-sanitizer", *options, sys.executable, *arguments],
        # Each tensor gets an allocation of its own, so that the sanitizer knows its bounds.
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )


# racecheck misreads the backward kernel's barriers: see docs/attention.md#under-compute-sanitizer.
RUNS = [*product(["racecheck", "synccheck", "memcheck"], SUITES)]
RUNS.remove(("racecheck", "hopper_backward"))


@pytest.mark.parametrize(("tool", "suite"), RUNS)
def test_clean(tool, suite):
    if suite.startswith(("hopper", "linear")) and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    result = sanitize(tool, "-m", "pytest", "-q", "-m", "gpu", *SUITES[suite])
    assert result.returncode == 0, result.stdout[-3000:]
    assert " passed" in result.stdout
    # The references call cuBLAS, in whose kernels racecheck finds hazards. To exclude them crashes.
    theirs = re.findall(r"Race reported between \w+ access at nvjet", result.stdout)
    assert f"SUMMARY: {len(theirs)} " in result.stdout, result.stdout[-3000:]


def test_the_sanitizer_does_see_these_launches():
    assert "Invalid __global__ write" in sanitize("memcheck", "-c", OVERRUN).stdout
