"""The kernels `scores` and `weights` as one, for rows that fit in a tile."""

import triton
import triton.language as tl


@triton.jit
def short_rows_kernel(
    q_ptr: tl.tensor,  # (N, D)
    k_ptr: tl.tensor,  # (N, D)
    p_ptr: tl.tensor,  # (N, N)
    N: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    WIDTH: tl.constexpr,  # at least N
) -> None:
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.arange(0, WIDTH)
    dims = tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + rows * D + dims, mask=rows < N, other=0.0)
    k = tl.load(k_ptr + cols[:, None] * D + dims, mask=cols[:, None] < N, other=0.0)
    s = tl.dot(q, tl.trans(k)) * scale  # (BLOCK_M, WIDTH)
    # BEGIN SOLUTION
    # START: p = s  # Your code here: turn each row of scores into weights.
    s = tl.where(cols[None, :] < N, s, -float("inf"))
    p = tl.exp(s - tl.max(s, axis=1)[:, None])
    p = p / tl.sum(p, axis=1)[:, None]
    # END SOLUTION
    tl.store(p_ptr + rows * N + cols[None, :], p, mask=(rows < N) & (cols[None, :] < N))
