"""Causal attention over several documents that are packed into one sequence."""

import triton
import triton.language as tl


@triton.jit
def packed_kernel(
    q_ptr: tl.tensor,  # (N, D), as are the next three
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    o_ptr: tl.tensor,
    first_ptr: tl.tensor,  # (N,): where each token's document starts
    N: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    first_row = tl.program_id(0) * BLOCK_M
    rows = first_row + tl.arange(0, BLOCK_M)
    q_at = rows[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + q_at, mask=rows[:, None] < N, other=0.0)
    first = tl.load(first_ptr + rows, mask=rows < N, other=N)  # (BLOCK_M,)

    m = tl.full([BLOCK_M], -1e38, tl.float32)
    l = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, D], tl.float32)

    # BEGIN SOLUTION
    # START: begin, end = 0, N  # Your code here: visit only the keys that some row can see.
    begin = tl.min(first, axis=0)
    end = tl.minimum(first_row + BLOCK_M, N)
    # END SOLUTION
    for start in range(begin, end, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        kv_at = cols[:, None] * D + tl.arange(0, D)[None, :]
        k = tl.load(k_ptr + kv_at, mask=cols[:, None] < N, other=0.0)
        v = tl.load(v_ptr + kv_at, mask=cols[:, None] < N, other=0.0)
        visible = (first[:, None] <= cols[None, :]) & (cols[None, :] <= rows[:, None])
        s = tl.where(visible, tl.dot(q, tl.trans(k)) * scale, -float("inf"))

        m_new = tl.maximum(m, tl.max(s, axis=1))
        alpha = tl.exp(m - m_new)
        p = tl.exp(s - m_new[:, None])
        l = alpha * l + tl.sum(p, axis=1)
        acc = tl.dot(p.to(v.dtype), v, alpha[:, None] * acc)
        m = m_new

    tl.store(o_ptr + q_at, acc / l[:, None], mask=rows[:, None] < N)
