"""The scores of one new query in each head, where groups of heads share their keys."""

import triton
import triton.language as tl


@triton.jit
def one_query_kernel(
    q_ptr: tl.tensor,  # (H, D)
    k_ptr: tl.tensor,  # (H // GROUP, N, D)
    s_ptr: tl.tensor,  # (H, N)
    N: tl.tensor,
    scale: tl.tensor,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    head = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    dims = tl.arange(0, D)
    q = tl.load(q_ptr + head * D + dims)  # (D,)
    # BEGIN SOLUTION
    # START: # Your code here: load this tile of keys, and store its scores.
    k_at = (head // GROUP * N + cols[:, None]) * D + dims[None, :]
    k = tl.load(k_ptr + k_at, mask=cols[:, None] < N, other=0.0)  # (BLOCK_N, D)
    s = tl.sum(k * q[None, :], axis=1) * scale  # (BLOCK_N,)
    tl.store(s_ptr + head * N + cols, s, mask=cols < N)
    # END SOLUTION
