"""Decode attention in which the query heads of a group are one tile, and share its loads."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from warpup.notebook.launcher import launcher
from warpup.ops.tiles import Tiles


@triton.jit
def grouped_kernel(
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
    BLOCK_M: tl.constexpr,  # GROUP, padded to the 16 rows that a tensor core takes
) -> None:
    pair = tl.program_id(0)  # sequence * Hkv + KV head
    end = tl.load(kv_lens_ptr + pair // KV_HEADS)
    dims = tl.arange(0, D)
    rows = pair * GROUP + tl.arange(0, BLOCK_M)
    real = tl.arange(0, BLOCK_M) < GROUP
    q = tl.load(q_ptr + rows[:, None] * D + dims[None, :], mask=real[:, None], other=0.0)

    m = tl.full([BLOCK_M], -float("inf"), tl.float32)
    l = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)

    for start in range(0, end, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        slots = pair.to(tl.int64) * N + cols
        kv_at = slots[:, None] * D + dims[None, :]
        k = tl.load(k_ptr + kv_at, mask=cols[:, None] < end, other=0.0)  # (BLOCK_N, D)
        v = tl.load(v_ptr + kv_at, mask=cols[:, None] < end, other=0.0)  # (BLOCK_N, D)
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale  # (BLOCK_M, BLOCK_N)
        s = tl.where(cols[None, :] < end, s, -float("inf"))

        m_new = tl.maximum(m, tl.max(s, axis=1))
        alpha = tl.exp(m - m_new)
        p = tl.exp(s - m_new[:, None])
        l = alpha * l + tl.sum(p, axis=1)
        acc = tl.dot(p.to(v.dtype), v, alpha[:, None] * acc, input_precision="ieee")
        m = m_new

    tl.store(o_ptr + rows[:, None] * D + dims[None, :], acc / l[:, None], mask=real[:, None])


@launcher(q="B Hq D", k="B Hkv N D", v="B Hkv N D")
def grouped(q: Tensor, k: Tensor, v: Tensor, kv_lens: Tensor) -> Tensor:
    (B, Hq, D), (_, Hkv, N, _) = q.shape, k.shape
    o = torch.empty_like(q)
    sizes = (Hkv, Hq // Hkv, D, Tiles.starter(q).n, max(triton.next_power_of_2(Hq // Hkv), 16))
    grouped_kernel[(B * Hkv,)](q, k, v, kv_lens, o, N, D**-0.5, *sizes)
    return o
