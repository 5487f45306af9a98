"""Decode attention with a program for each query head of each sequence."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from warpup.notebook.launcher import launcher
from warpup.ops.tiles import Tiles


@triton.jit
def per_head_kernel(
    q_ptr: tl.tensor,  # (B, Hq, D): one new token for each sequence
    k_ptr: tl.tensor,  # (B, Hkv, N, D): room for N tokens in each
    v_ptr: tl.tensor,
    kv_lens_ptr: tl.tensor,  # (B,): how much of that room is in use
    o_ptr: tl.tensor,  # (B, Hq, D)
    N: tl.tensor,
    scale: tl.tensor,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,  # query heads for each KV head
    D: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    row = tl.program_id(0)  # sequence * Hq + query head
    pair = row // GROUP  # sequence * Hkv + KV head
    end = tl.load(kv_lens_ptr + pair // KV_HEADS)
    dims = tl.arange(0, D)
    q = tl.load(q_ptr + row * D + dims).to(tl.float32)  # (D,)

    m = -float("inf")
    l = 0.0
    acc = tl.zeros([D], tl.float32)

    for start in range(0, end, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        slots = pair.to(tl.int64) * N + cols
        kv_at = slots[:, None] * D + dims[None, :]
        k = tl.load(k_ptr + kv_at, mask=cols[:, None] < end, other=0.0)  # (BLOCK_N, D)
        v = tl.load(v_ptr + kv_at, mask=cols[:, None] < end, other=0.0)  # (BLOCK_N, D)
        s = tl.sum(q[None, :] * k, axis=1) * scale  # (BLOCK_N,)
        s = tl.where(cols < end, s, -float("inf"))

        m_new = tl.maximum(m, tl.max(s))
        alpha = tl.exp(m - m_new)
        p = tl.exp(s - m_new)
        l = alpha * l + tl.sum(p)
        acc = alpha * acc + tl.sum(p[:, None] * v, axis=0)
        m = m_new

    tl.store(o_ptr + row * D + dims, acc / l)


@launcher(q="B Hq D", k="B Hkv N D", v="B Hkv N D")
def per_head(q: Tensor, k: Tensor, v: Tensor, kv_lens: Tensor) -> Tensor:
    (B, Hq, D), (_, Hkv, N, _) = q.shape, k.shape
    o = torch.empty_like(q)
    sizes = (Hkv, Hq // Hkv, D, Tiles.starter(q).n)
    per_head_kernel[(B * Hq,)](q, k, v, kv_lens, o, N, D**-0.5, *sizes)
    return o
