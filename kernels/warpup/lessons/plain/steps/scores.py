"""The first of three separate kernels: S = Q K^T / sqrt(D), written to global memory."""

import triton
import triton.language as tl
from torch import Tensor

from warpup.lessons.plain.work import scores_work
from warpup.notebook.launcher import launcher
from warpup.ops.tiles import Tiles


@triton.jit
def scores_kernel(
    q_ptr: tl.tensor,  # (B * H, N, D)
    k_ptr: tl.tensor,  # (B * H, N, D)
    s_ptr: tl.tensor,  # (B * H, N, N)
    N: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    # Programs are numbered along a row of tiles, then down the rows, then through the heads.
    across = tl.cdiv(N, BLOCK_N)
    down = tl.cdiv(N, BLOCK_M)
    program = tl.program_id(0)
    cols = program % across * BLOCK_N + tl.arange(0, BLOCK_N)
    rows = program // across % down * BLOCK_M + tl.arange(0, BLOCK_M)
    head = (program // across // down).to(tl.int64)  # offsets can pass 2**31
    dims = tl.arange(0, D)

    q_at = (head * N + rows[:, None]) * D + dims[None, :]
    k_at = (head * N + cols[:, None]) * D + dims[None, :]
    q = tl.load(q_ptr + q_at, mask=rows[:, None] < N, other=0.0)  # (BLOCK_M, D)
    k = tl.load(k_ptr + k_at, mask=cols[:, None] < N, other=0.0)  # (BLOCK_N, D)

    s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale  # (BLOCK_M, BLOCK_N)
    if CAUSAL:
        s = tl.where(cols[None, :] <= rows[:, None], s, -float("inf"))

    s_at = (head * N + rows[:, None]) * N + cols[None, :]
    tl.store(s_ptr + s_at, s, mask=(rows[:, None] < N) & (cols[None, :] < N))


@launcher(scores_work, q="B H N D", k="B H N D")
def scores(q: Tensor, k: Tensor, *, causal: bool = False, tiles: Tiles | None = None) -> Tensor:
    B, H, N, D = q.shape
    tiles = tiles or Tiles.starter(q)
    s = q.new_empty(B, H, N, N)
    grid = (B * H * triton.cdiv(N, tiles.m) * triton.cdiv(N, tiles.n),)
    scores_kernel[grid](q, k, s, N, D**-0.5, D, causal, tiles.m, tiles.n, num_warps=tiles.warps)
    return s
