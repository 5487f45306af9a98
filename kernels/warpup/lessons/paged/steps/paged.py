"""Split-KV decode over a paged cache. Only the way to a key's address is new."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from warpup.lessons.decode.steps.merge import merge
from warpup.notebook.launcher import launcher
from warpup.ops.tiles import Tiles


@triton.jit
def paged_kernel(
    q_ptr: tl.tensor,  # (B, Hq, D): one new token for each sequence
    k_ptr: tl.tensor,  # (blocks, BLOCK_SIZE, Hkv, D): one pool for all the sequences
    v_ptr: tl.tensor,
    table_ptr: tl.tensor,  # (B, width): each sequence's blocks, in order
    kv_lens_ptr: tl.tensor,  # (B,): how many of their slots are in use
    parts_ptr: tl.tensor,  # (B, Hq, splits, D): the output over each split's own keys
    lse_ptr: tl.tensor,  # (B, Hq, splits): and the logarithm of its denominator
    width: tl.tensor,
    scale: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,  # query heads for each KV head
    D: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_M: tl.constexpr,  # GROUP, padded to the 16 rows that a tensor core takes
) -> None:
    pair = tl.program_id(0)  # sequence * Hkv + KV head
    table_ptr += pair // KV_HEADS * width
    splits = tl.num_programs(1)
    length = tl.load(kv_lens_ptr + pair // KV_HEADS)
    share = tl.cdiv(length, splits * BLOCK_N) * BLOCK_N
    begin = tl.program_id(1) * share
    end = tl.minimum(begin + share, length)
    dims = tl.arange(0, D)
    rows = pair * GROUP + tl.arange(0, BLOCK_M)
    real = tl.arange(0, BLOCK_M) < GROUP
    q = tl.load(q_ptr + rows[:, None] * D + dims[None, :], mask=real[:, None], other=0.0)

    m = tl.full([BLOCK_M], -float("inf"), tl.float32)
    l = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)

    for start in range(begin, end, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        blocks = tl.load(table_ptr + cols // BLOCK_SIZE, mask=cols < end, other=0)
        slots = (blocks.to(tl.int64) * BLOCK_SIZE + cols % BLOCK_SIZE) * KV_HEADS + pair % KV_HEADS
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

    part = rows * splits + tl.program_id(1)
    o = acc / tl.where(l == 0, 1.0, l)[:, None]  # a split with no keys must give zeros, not NaN
    tl.store(parts_ptr + part[:, None] * D + dims[None, :], o, mask=real[:, None])
    tl.store(lse_ptr + part, m + tl.log(l), mask=real)


@launcher(q="B Hq D", k="blocks N Hkv D", v="blocks N Hkv D")
def paged(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, kv_lens: Tensor, splits: int = 1
) -> Tensor:
    (B, Hq, D), (_, block_size, Hkv, _) = q.shape, k.shape
    parts = q.new_empty((B, Hq, splits, D), dtype=torch.float32)
    lse = q.new_empty((B, Hq, splits), dtype=torch.float32)
    sizes = (Hkv, Hq // Hkv, D, Tiles.starter(q).n, max(triton.next_power_of_2(Hq // Hkv), 16))
    tensors = (q, k, v, table.contiguous(), kv_lens, parts, lse)
    paged_kernel[B * Hkv, splits](*tensors, table.shape[1], D**-0.5, block_size, *sizes)
    return merge(parts, lse, q.dtype)
