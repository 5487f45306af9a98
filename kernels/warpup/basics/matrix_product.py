"""Launches the matrix products."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from warpup.basics.launching import Step, bands, checked, choose, declared
from warpup.hardware.rounding import ceil_div
from warpup.runtime.target import Work, report, running_on

TRITON_TILES = {"BLOCK_M": 64, "BLOCK_N": 128, "BLOCK_K": 16}


def _launch(name: str, kernel: Any, a: Tensor, b: Tensor, c: Tensor) -> None:
    K, N = b.shape
    if name == "triton":
        high, wide = TRITON_TILES["BLOCK_M"], TRITON_TILES["BLOCK_N"]
    else:
        (high,) = (wide,) = declared(kernel, c, "TILE")
    for band in bands(len(c), high):
        M = len(c[band])
        grid, arguments = (ceil_div(N, wide), ceil_div(M, high)), (a[band], b, c[band], M, N, K)
        if name == "triton":
            with running_on(c.device):
                kernel[grid](*arguments, **TRITON_TILES)
        else:
            block = (wide, high) if name in ("naive", "tiled") else declared(kernel, c, "THREADS")
            kernel[grid, block](*arguments)


def matmul(a: Tensor, b: Tensor, *, step: Step = "buffered") -> Tensor:
    """a @ b in true float32.

    Steps: "naive", "tiled", "registers", "vector", "buffered", "triton".
    """
    name, kernel = choose("matmul", step)
    a, b = checked({"a": "M K", "b": "K N"}, a, b)
    (M, K), N = a.shape, b.shape[1]
    work = Work("matmul", 2 * M * N * K, (M * K + K * N + M * N) * a.itemsize, a.dtype)
    if name in ("vector", "buffered") and (K % 4 or N % 4):  # rows must be whole float4s
        a, b = pad(a, (0, -K % 4)), pad(b, (0, -N % 4, 0, -K % 4))
    c = a.new_empty((M, b.shape[1]))
    report(work, lambda: _launch(name, kernel, a, b, c))
    return c[:, :N].contiguous()
