"""A fingerprint follows what runs, and not how it is written or where it lies."""

import runpy
from dataclasses import replace

import pytest
import torch

from warpup import CudaKernel
from warpup.measure.fingerprint import fingerprint
from warpup.measure.recordings import Machine

CARD = Machine("2026-01-02", "2.11.0", "3.6.0", "A card", "sm_80", sms=108, memory=2**36)
CUDA = """
constexpr int TILE = 32;
__constant__ float weights[2] = {0.5f, 2.0f};
__device__ __noinline__ float helper(float x) { return x * x + 1; }
__global__ void flip(const float* x, float* y, int n) {
    __shared__ float tile[TILE];
    for (int i = threadIdx.x; i < n; i += TILE) {
        tile[threadIdx.x] = helper(x[i]);
        __syncthreads();
        y[i] = tile[TILE - 1 - threadIdx.x] * weights[i % 2];
    }
}
"""
TRITON = """
import triton
import triton.language as tl

@triton.jit
def helper(x):
    return tl.exp(x)

@triton.jit
def kernel(x_ptr, y_ptr):
    at = tl.arange(0, 64)
    tl.store(y_ptr + at, tl.sum(helper(tl.load(x_ptr + at))))
"""


def of_cuda(source=CUDA, name="flip", launch=(1, 32, 0), size=64, n=64, card=CARD, result=None):
    def rehearse():
        x = torch.empty(size, device="meta")
        CudaKernel(source, name)[launch](x, x, n)
        return result

    return fingerprint(rehearse, card)


def of_triton(path, source=TRITON, name="kernel", **options):
    path.write_text(source)
    kernel, x = runpy.run_path(str(path))[name], torch.empty(64, device="meta")
    return fingerprint(lambda: kernel[(1,)](x, x, **options) and None, CARD)


def test_comments_names_and_neighbours_do_not_count_in_cuda():
    renamed = CUDA
    for name in ("TILE", "weights", "helper", "flip", "tile"):
        renamed = renamed.replace(name, f"my_{name}_2")
    neighbour = "__global__ void first(int* x) { while (*x) --x; *x = 1; }\n"
    assert of_cuda(renamed, "my_flip_2") == of_cuda()
    assert of_cuda(f"// Why.\n\n{CUDA}".replace(";\n", "; /* and */\n\n")) == of_cuda()
    assert of_cuda(neighbour + CUDA) == of_cuda()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("TILE = 32", "TILE = 64"),
        ("__syncthreads", "__syncwarp"),
        ("+ 1", "- 1"),
        ("0.5f", "0.25f"),
    ],
)
def test_a_tile_size_an_instruction_or_a_table_counts(old, new):
    assert of_cuda(CUDA.replace(old, new)) != of_cuda()


def test_the_launch_the_workload_and_the_card_count():
    changes = [
        *({"launch": launch} for launch in [(2, 32, 0), (1, 64, 0), (1, 32, 16)]),
        *({"size": 65}, {"n": 63}, {"result": [1.5]}, {"card": replace(CARD, arch="sm_89")}),
    ]
    assert len({of_cuda(**change) for change in [{}, *changes]}) == len(changes) + 1
    assert of_cuda(result=[0.1 + 0.2]) == of_cuda(result=[0.3])


def test_the_same_holds_for_triton(tmp_path):
    first = of_triton(tmp_path / "a.py")
    moved = "# Why.\n\n" + TRITON.replace("kernel", "other").replace("helper", "f")
    assert of_triton(tmp_path / "b.py", moved.replace("x_ptr", "source"), "other") == first
    assert of_triton(tmp_path / "c.py", TRITON.replace("64", "32")) != first
    assert of_triton(tmp_path / "d.py", TRITON.replace("tl.exp", "tl.log")) != first
    assert of_triton(tmp_path / "e.py", num_warps=2) != first
