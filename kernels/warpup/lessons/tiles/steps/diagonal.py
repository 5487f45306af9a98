"""The skipping kernel, with masks only on the tiles that an edge runs through."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from warpup.notebook.launcher import launcher
from warpup.ops.attention.limits import checked_window
from warpup.ops.attention.work import attention_work
from warpup.ops.tiles import Tiles


@triton.jit
def visit(
    state: tl.tuple,
    given: tl.tuple,
    begin: tl.tensor,
    end: tl.tensor,
    CAUSAL: tl.constexpr,
    WINDOW: tl.constexpr,
    BLOCK_N: tl.constexpr,
    EDGE: tl.constexpr,  # whether these tiles need a mask
) -> tl.tuple:
    """Fold the keys from `begin` to `end` into the running maximum, sum and output."""
    m, l, acc = state
    q, k_ptr, v_ptr, rows, N, scale = given
    D: tl.constexpr = q.shape[1]
    for start in range(begin, end, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        kv_at = cols[:, None] * D + tl.arange(0, D)[None, :]
        if EDGE:
            k = tl.load(k_ptr + kv_at, mask=cols[:, None] < N, other=0.0)
            v = tl.load(v_ptr + kv_at, mask=cols[:, None] < N, other=0.0)
        else:
            k = tl.load(k_ptr + kv_at)  # (BLOCK_N, D)
            v = tl.load(v_ptr + kv_at)  # (BLOCK_N, D)
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale  # (BLOCK_M, BLOCK_N)

        if EDGE:
            visible = cols[None, :] < N
            if CAUSAL:
                visible &= cols[None, :] <= rows[:, None]
            if WINDOW is not None:
                visible &= cols[None, :] > rows[:, None] - WINDOW
            s = tl.where(visible, s, -float("inf"))

        m_new = tl.maximum(m, tl.max(s, axis=1))
        alpha = tl.exp(m - m_new)
        p = tl.exp(s - m_new[:, None])
        l = alpha * l + tl.sum(p, axis=1)
        acc = tl.dot(p.to(v.dtype), v, alpha[:, None] * acc, input_precision="ieee")
        m = m_new
    return m, l, acc


@triton.jit
def diagonal_kernel(
    q_ptr: tl.tensor,  # (B * H, N, D), as are the next three
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    o_ptr: tl.tensor,
    N: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    CAUSAL: tl.constexpr,
    WINDOW: tl.constexpr,  # None, or how many keys each query sees
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    tiles_per_head = tl.cdiv(N, BLOCK_M)
    head = tl.program_id(0) // tiles_per_head
    tile = tl.program_id(0) % tiles_per_head
    base = head.to(tl.int64) * N * D  # where this head starts; it can pass 2**31
    k_ptr += base
    v_ptr += base

    first_row = tile * BLOCK_M
    rows = first_row + tl.arange(0, BLOCK_M)
    q_at = base + rows[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + q_at, mask=rows[:, None] < N, other=0.0)  # (BLOCK_M, D)

    m = tl.full([BLOCK_M], -1e38, tl.float32)  # finite, as a row may see nothing in its first tile
    l = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)

    begin = 0
    end = N
    if CAUSAL:  # stop after the last row's own key
        end = tl.minimum(first_row + BLOCK_M, N)
    if WINDOW is not None:  # start at the tile that holds the first row's oldest key
        begin = tl.maximum(first_row - WINDOW + 1, 0) // BLOCK_N * BLOCK_N

    # Every row sees every key from inner_begin to inner_end. Both lie on tile boundaries.
    inner_begin = begin
    inner_end = N // BLOCK_N * BLOCK_N
    if CAUSAL:
        inner_end = (first_row + 1) // BLOCK_N * BLOCK_N
    if WINDOW is not None:
        inner_begin = tl.cdiv(tl.maximum(first_row + BLOCK_M - WINDOW, 0), BLOCK_N) * BLOCK_N
        inner_begin = tl.minimum(inner_begin, inner_end)

    given = (q, k_ptr, v_ptr, rows, N, scale)
    state = (m, l, acc)
    if WINDOW is not None:
        state = visit(state, given, begin, inner_begin, CAUSAL, WINDOW, BLOCK_N, EDGE=True)
    state = visit(state, given, inner_begin, inner_end, CAUSAL, WINDOW, BLOCK_N, EDGE=False)
    state = visit(state, given, inner_end, end, CAUSAL, WINDOW, BLOCK_N, EDGE=True)
    m, l, acc = state

    tl.store(o_ptr + q_at, acc / l[:, None], mask=rows[:, None] < N)


@launcher(attention_work, q="B H N D", k="B H N D", v="B H N D")
def diagonal(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: int | None = None,
    tiles: Tiles | None = None,
) -> Tensor:
    window = checked_window(window, causal)
    B, H, N, D = q.shape
    tiles = tiles or Tiles.starter(q)
    o = torch.empty_like(q)
    grid = (B * H * triton.cdiv(N, tiles.m),)
    diagonal_kernel[grid](
        q, k, v, o, N, D**-0.5, D, causal, window, tiles.m, tiles.n, **tiles.options
    )
    return o
