"""The log-sum-exp of each row, a tile at a time."""

import triton
import triton.language as tl


@triton.jit
def lse_kernel(s_ptr: tl.tensor, lse_ptr: tl.tensor, N: tl.tensor, BLOCK_N: tl.constexpr) -> None:
    row = tl.program_id(0)
    m = -float("inf")
    l = 0.0
    for start in range(0, N, BLOCK_N):
        cols = start + tl.arange(0, BLOCK_N)
        # BEGIN SOLUTION
        # START: # Your code here: load a tile of this row, and bring m and l up to date.
        s = tl.load(s_ptr + row * N + cols, mask=cols < N, other=-float("inf"))
        m_new = tl.maximum(m, tl.max(s, axis=0))
        l = tl.exp(m - m_new) * l + tl.sum(tl.exp(s - m_new), axis=0)
        m = m_new
        # END SOLUTION
    tl.store(lse_ptr + row, m + tl.log(l))
