"""The sum of dO * O along each row."""

import triton
import triton.language as tl


@triton.jit
def delta_kernel(
    o_ptr: tl.tensor,  # (N, D), float16, as is the next
    do_ptr: tl.tensor,
    delta_ptr: tl.tensor,  # (N,), float32
    N: tl.tensor,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    # BEGIN SOLUTION
    # START: # Your code here: load these rows of O and dO, and store their delta.
    at = rows[:, None] * D + tl.arange(0, D)[None, :]
    o = tl.load(o_ptr + at, mask=rows[:, None] < N, other=0.0)
    do = tl.load(do_ptr + at, mask=rows[:, None] < N, other=0.0)
    delta = tl.sum(o.to(tl.float32) * do.to(tl.float32), axis=1)
    tl.store(delta_ptr + rows, delta, mask=rows < N)
    # END SOLUTION
