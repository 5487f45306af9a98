"""Launches the kernels beside it. Tensors are contiguous, unless a function says otherwise.

Each takes `kernel`, a `CudaKernel` to launch in place of the package's, for a chapter's own cell.
"""

import torch
from torch import Tensor

from warpup.hardware.rounding import ceil_div
from warpup.runtime.cuda_kernel import CudaKernel, kernel_file

TYPES = {torch.float32: "float", torch.float16: "__half", torch.bfloat16: "__nv_bfloat16"}
UNITS = {16: "uint4", 4: "int", 2: "short"}  # for the kernels that only copy, by size in bytes
THREADS, ITEMS = 256, 4
MAX_WIDTH = 15_360  # of a normalised row, which as floats must fit in a T4's shared memory


def _instance(name: str, T: str) -> CudaKernel:
    return kernel_file(f"ops/layers/{name}.cu", f"{name}<{T}>")


def _row_launch(residual: Tensor) -> tuple[int, int, int]:
    """A block of whole warps for each row, and the row's floats in shared memory."""
    rows, width = residual.shape
    # A few rows want a thread for each element, to wait for memory once. Many fill the GPU anyway.
    threads = min(ceil_div(width, 32) * 32, 1024 if rows <= 256 else THREADS)
    return rows, threads, 4 * width


def layer_norm(
    x: Tensor | None,
    residual: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    kernel: CudaKernel | None = None,
) -> Tensor:
    """Add x to `residual`, (rows, width), in place, and return that normalised."""
    y = residual.new_empty(residual.shape)
    kernel = kernel or _instance("layer_norm", TYPES[y.dtype])
    kernel[_row_launch(residual)](x, residual, weight, bias, y, y.shape[1], eps)
    return y


def rms_norm(
    x: Tensor | None, residual: Tensor, weight: Tensor, eps: float, kernel: CudaKernel | None = None
) -> Tensor:
    """As `layer_norm`."""
    y = residual.new_empty(residual.shape)
    kernel = kernel or _instance("rms_norm", TYPES[y.dtype])
    kernel[_row_launch(residual)](x, residual, weight, y, y.shape[1], eps)
    return y


def gelu(x: Tensor, kernel: CudaKernel | None = None) -> Tensor:
    y = x.new_empty(x.shape)
    kernel = kernel or _instance("gelu", TYPES[x.dtype])
    kernel[ceil_div(x.numel(), THREADS * ITEMS), THREADS](x, y, x.numel())
    return y


def swiglu(x: Tensor, kernel: CudaKernel | None = None) -> Tensor:
    """(rows, 2 x width) to (rows, width)."""
    rows, width = len(x), x.shape[1] // 2
    y = x.new_empty((rows, width))
    kernel = kernel or _instance("swiglu", TYPES[x.dtype])
    kernel[(rows, ceil_div(width, THREADS * ITEMS)), THREADS](x, y, width)
    return y


def cos_sin_table(frequencies: Tensor, length: int, scale: float = 1.0) -> Tensor:
    """The table that `rope` reads, (length, D), from D / 2 angles for each step in position."""
    angles = torch.arange(length, device=frequencies.device)[:, None] * frequencies.float()
    return torch.cat([angles.cos(), angles.sin()], dim=1) * scale


def rope(
    qkv: Tensor,
    q_heads: int,
    positions: Tensor,
    cos_sin: Tensor,
    qk_norm: Tensor | None = None,
    eps: float = 0.0,
    kernel: CudaKernel | None = None,
) -> None:
    """Turn the queries and keys in `qkv`, (tokens, q_heads + 2 x kv_heads, D), in place."""
    tokens, heads, D = qkv.shape
    kv_heads = (heads - q_heads) // 2
    kernel = kernel or _instance("rope", TYPES[qkv.dtype])
    grid, block = (tokens, ceil_div(q_heads + kv_heads, 8)), (32, 8)
    kernel[grid, block](qkv, positions, cos_sin, qk_norm, q_heads, kv_heads, D, eps)


def _unit(*sizes: int) -> int:
    return next(unit for unit in UNITS if all(size % unit == 0 for size in sizes))


def write_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    kernel: CudaKernel | None = None,
) -> None:
    """k and v are (tokens, Hkv, D), and may be slices of one tensor's heads."""
    row, stride = k_cache[0, 0].nbytes, k.stride(0) * k.itemsize
    unit = _unit(row, stride, *(x.data_ptr() for x in (k, v, k_cache, v_cache)))
    kernel = kernel or _instance("write_cache", UNITS[unit])
    kernel[len(slots), 128](k, v, k_cache, v_cache, slots, row // unit, stride // unit)


def copy_blocks(caches: Tensor, pairs: Tensor, kernel: CudaKernel | None = None) -> None:
    """`caches` is (planes, blocks, ...), and `pairs` is (copies, 2): from and to."""
    size = caches[0, 0].nbytes
    unit = _unit(size, caches.data_ptr())
    kernel = kernel or _instance("copy_blocks", UNITS[unit])
    kernel[(len(pairs), len(caches)), THREADS](caches, pairs, caches.shape[1], size // unit)
