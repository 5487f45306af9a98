"""The third of three separate kernels: O = P V."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from warpup.lessons.plain.work import weighted_sum_work
from warpup.notebook.launcher import launcher
from warpup.ops.tiles import Tiles


@triton.jit
def weighted_sum_kernel(
    p_ptr: tl.tensor,  # (B * H, N, N)
    v_ptr: tl.tensor,  # (B * H, N, D)
    o_ptr: tl.tensor,  # (B * H, N, D)
    N: tl.tensor,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    tiles_per_head = tl.cdiv(N, BLOCK_M)
    head = (tl.program_id(0) // tiles_per_head).to(tl.int64)
    rows = tl.program_id(0) % tiles_per_head * BLOCK_M + tl.arange(0, BLOCK_M)
    dims = tl.arange(0, D)

    # A row of P can be longer than the chip has room for, so walk along it a tile at a time.
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    for start in range(0, N, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        p_at = (head * N + rows[:, None]) * N + cols[None, :]
        v_at = (head * N + cols[:, None]) * D + dims[None, :]
        p = tl.load(p_ptr + p_at, mask=(rows[:, None] < N) & (cols[None, :] < N), other=0.0)
        v = tl.load(v_ptr + v_at, mask=cols[:, None] < N, other=0.0)  # (BLOCK_N, D)
        acc = tl.dot(p, v, acc, input_precision="ieee")

    o_at = (head * N + rows[:, None]) * D + dims[None, :]
    tl.store(o_ptr + o_at, acc, mask=rows[:, None] < N)


@launcher(weighted_sum_work, p="B H N N", v="B H N D")
def weighted_sum(p: Tensor, v: Tensor, *, tiles: Tiles | None = None) -> Tensor:
    B, H, N, D = v.shape
    tiles = tiles or Tiles.starter(v)
    o = torch.empty_like(v)
    grid = (B * H * triton.cdiv(N, tiles.m),)
    weighted_sum_kernel[grid](p, v, o, N, D, tiles.m, tiles.n, **tiles.options)
    return o
