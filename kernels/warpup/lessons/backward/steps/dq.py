"""dQ. A program owns a tile of queries, and visits the keys as the forward pass did."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from warpup.notebook.launcher import launcher
from warpup.ops.tiles import Tiles


@triton.jit
def dq_kernel(
    q_ptr: tl.tensor,  # (B * H, N, D), as are the next four
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    do_ptr: tl.tensor,
    dq_ptr: tl.tensor,
    lse_ptr: tl.tensor,  # (B * H, N), as is the next
    delta_ptr: tl.tensor,  # the sum of dO * O along each row
    N: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    tiles_per_head = tl.cdiv(N, BLOCK_M)
    base = (tl.program_id(0) // tiles_per_head).to(tl.int64) * N  # this head's first row
    first_row = tl.program_id(0) % tiles_per_head * BLOCK_M
    rows = first_row + tl.arange(0, BLOCK_M)
    q_at = base * D + rows[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + q_at, mask=rows[:, None] < N, other=0.0)  # (BLOCK_M, D)
    do = tl.load(do_ptr + q_at, mask=rows[:, None] < N, other=0.0)  # (BLOCK_M, D)
    lse = tl.load(lse_ptr + base + rows, mask=rows < N, other=0.0)
    delta = tl.load(delta_ptr + base + rows, mask=rows < N, other=0.0)

    dq = tl.zeros([BLOCK_M, D], tl.float32)
    for start in range(0, tl.minimum(first_row + BLOCK_M, N) if CAUSAL else N, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        kv_at = base * D + cols[:, None] * D + tl.arange(0, D)[None, :]
        k = tl.load(k_ptr + kv_at, mask=cols[:, None] < N, other=0.0)  # (BLOCK_N, D)
        v = tl.load(v_ptr + kv_at, mask=cols[:, None] < N, other=0.0)  # (BLOCK_N, D)

        s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale  # (BLOCK_M, BLOCK_N)
        visible = cols[None, :] <= rows[:, None] if CAUSAL else cols[None, :] < N
        p = tl.where(visible, tl.exp(s - lse[:, None]), 0.0)
        dp = tl.dot(do, tl.trans(v), input_precision="ieee")
        ds = p * (dp - delta[:, None])
        dq = tl.dot(ds.to(k.dtype), k, dq, input_precision="ieee")

    tl.store(dq_ptr + q_at, dq * scale, mask=rows[:, None] < N)


@launcher(q="B H N D", k="B H N D", v="B H N D", do="B H N D")
def dq(
    q: Tensor, k: Tensor, v: Tensor, do: Tensor, lse: Tensor, delta: Tensor, *, causal: bool = False
) -> Tensor:
    B, H, N, D = q.shape
    tiles, result = Tiles.starter(q), torch.empty_like(q)
    tensors = (q, k, v, do, result, lse.contiguous(), delta.contiguous())
    grid = (B * H * triton.cdiv(N, tiles.m),)
    dq_kernel[grid](*tensors, N, D**-0.5, D, causal, tiles.m, tiles.n, **tiles.options)
    return result
