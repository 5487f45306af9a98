"""Joins the splits' results. Each counts for its share of the softmax's denominator."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def merge_kernel(
    parts_ptr: tl.tensor,  # (B, Hq, splits, D)
    lse_ptr: tl.tensor,  # (B, Hq, splits)
    o_ptr: tl.tensor,  # (B, Hq, D)
    splits: tl.tensor,
    D: tl.constexpr,
    BLOCK_S: tl.constexpr,  # `splits`, rounded up to a power of two
) -> None:
    row = tl.program_id(0)  # sequence * Hq + query head
    dims = tl.arange(0, D)
    part = row * splits + tl.arange(0, BLOCK_S)
    real = tl.arange(0, BLOCK_S) < splits
    lse = tl.load(lse_ptr + part, mask=real, other=-float("inf"))
    parts = tl.load(parts_ptr + part[:, None] * D + dims[None, :], mask=real[:, None], other=0.0)
    weights = tl.exp(lse - tl.max(lse))  # an empty split has -inf, and so no weight
    tl.store(o_ptr + row * D + dims, tl.sum(weights[:, None] * parts, axis=0) / tl.sum(weights))


def merge(parts: Tensor, lse: Tensor, dtype: torch.dtype) -> Tensor:
    B, Hq, splits, D = parts.shape
    o = parts.new_empty((B, Hq, D), dtype=dtype)
    merge_kernel[(B * Hq,)](parts, lse, o, splits, D, triton.next_power_of_2(splits))
    return o
