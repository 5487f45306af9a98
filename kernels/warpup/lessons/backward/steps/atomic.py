"""All three gradients in one kernel. Programs add to dQ in whatever order they arrive."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from warpup.notebook.launcher import launcher
from warpup.ops.tiles import Tiles


@triton.jit
def atomic_kernel(
    q_ptr: tl.tensor,  # (B * H, N, D), as are the next six
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    do_ptr: tl.tensor,
    dq_ptr: tl.tensor,  # float32, and zero at first
    dk_ptr: tl.tensor,
    dv_ptr: tl.tensor,
    lse_ptr: tl.tensor,  # (B * H, N), as is the next
    delta_ptr: tl.tensor,  # the sum of dO * O along each row
    N: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    tiles_per_head = tl.cdiv(N, BLOCK_N)
    base = (tl.program_id(0) // tiles_per_head).to(tl.int64) * N  # this head's first row
    first_key = tl.program_id(0) % tiles_per_head * BLOCK_N
    cols = first_key + tl.arange(0, BLOCK_N)
    kv_at = base * D + cols[:, None] * D + tl.arange(0, D)[None, :]
    k = tl.load(k_ptr + kv_at, mask=cols[:, None] < N, other=0.0)  # (BLOCK_N, D)
    v = tl.load(v_ptr + kv_at, mask=cols[:, None] < N, other=0.0)  # (BLOCK_N, D)

    dk = tl.zeros([BLOCK_N, D], tl.float32)
    dv = tl.zeros([BLOCK_N, D], tl.float32)
    for start in range(first_key if CAUSAL else 0, N, BLOCK_M):
        rows = start + tl.arange(0, BLOCK_M)
        q_at = base * D + rows[:, None] * D + tl.arange(0, D)[None, :]
        q = tl.load(q_ptr + q_at, mask=rows[:, None] < N, other=0.0)  # (BLOCK_M, D)
        do = tl.load(do_ptr + q_at, mask=rows[:, None] < N, other=0.0)  # (BLOCK_M, D)
        lse = tl.load(lse_ptr + base + rows, mask=rows < N, other=float("inf"))  # so P is 0 there
        delta = tl.load(delta_ptr + base + rows, mask=rows < N, other=0.0)

        # These four tiles are transposed, (BLOCK_N, BLOCK_M), as the last two products need them.
        s = tl.dot(k, tl.trans(q), input_precision="ieee") * scale
        p = tl.exp(s - lse[None, :])
        if CAUSAL:
            p = tl.where(cols[:, None] <= rows[None, :], p, 0.0)
        dp = tl.dot(v, tl.trans(do), input_precision="ieee")
        ds = p * (dp - delta[None, :])
        dv = tl.dot(p.to(do.dtype), do, dv, input_precision="ieee")
        dk = tl.dot(ds.to(q.dtype), q, dk, input_precision="ieee")
        dq = tl.dot(tl.trans(ds.to(k.dtype)), k, input_precision="ieee")  # these keys' share
        tl.atomic_add(dq_ptr + q_at, dq * scale, mask=rows[:, None] < N, sem="relaxed")

    tl.store(dk_ptr + kv_at, dk * scale, mask=cols[:, None] < N)
    tl.store(dv_ptr + kv_at, dv, mask=cols[:, None] < N)


@launcher(q="B H N D", k="B H N D", v="B H N D", do="B H N D")
def atomic(
    q: Tensor, k: Tensor, v: Tensor, do: Tensor, lse: Tensor, delta: Tensor, *, causal: bool = False
) -> Tensor:
    """dQ, dK and dV, stacked."""
    B, H, N, D = q.shape
    tiles, result = Tiles.starter(q), q.new_empty((3, B, H, N, D))
    dq = torch.zeros_like(q, dtype=torch.float32)
    tensors = (q, k, v, do, dq, *result[1:], lse.contiguous(), delta.contiguous())
    grid = (B * H * triton.cdiv(N, tiles.n),)
    atomic_kernel[grid](*tensors, N, D**-0.5, D, causal, tiles.m, tiles.n, **tiles.options)
    result[0] = dq
    return result
