"""dV under a sliding window."""

import triton
import triton.language as tl


@triton.jit
def window_dv_kernel(
    q_ptr: tl.tensor,  # (N, D), as are the next three
    k_ptr: tl.tensor,
    do_ptr: tl.tensor,
    dv_ptr: tl.tensor,
    lse_ptr: tl.tensor,  # (N,)
    N: tl.tensor,
    window: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    first_key = tl.program_id(0) * BLOCK_N
    cols = first_key + tl.arange(0, BLOCK_N)
    kv_at = cols[:, None] * D + tl.arange(0, D)[None, :]
    k = tl.load(k_ptr + kv_at, mask=cols[:, None] < N, other=0.0)
    dv = tl.zeros([BLOCK_N, D], tl.float32)

    # BEGIN SOLUTION
    # START: end = N  # Your code here: stop after the last query that sees any of these keys.
    end = tl.minimum(first_key + BLOCK_N - 1 + window, N)
    # END SOLUTION
    for start in range(first_key, end, BLOCK_M):
        rows = start + tl.arange(0, BLOCK_M)
        q_at = rows[:, None] * D + tl.arange(0, D)[None, :]
        q = tl.load(q_ptr + q_at, mask=rows[:, None] < N, other=0.0)
        do = tl.load(do_ptr + q_at, mask=rows[:, None] < N, other=0.0)
        lse = tl.load(lse_ptr + rows, mask=rows < N, other=float("inf"))

        p = tl.exp(tl.dot(k, tl.trans(q)) * scale - lse[None, :])  # (BLOCK_N, BLOCK_M)
        age = rows[None, :] - cols[:, None]  # of each key, as each query sees it
        # BEGIN SOLUTION
        # START: visible = age >= 0  # Your code here: this is the causal mask alone.
        visible = (age >= 0) & (age < window)
        # END SOLUTION
        dv = tl.dot(tl.where(visible, p, 0.0).to(do.dtype), do, dv)

    tl.store(dv_ptr + kv_at, dv, mask=cols[:, None] < N)
