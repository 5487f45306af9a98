"""A linear layer with its bias and activation, in one kernel."""

import triton
import triton.language as tl


@triton.jit
def linear_relu(
    x_ptr: tl.tensor,  # (M, K)
    w_ptr: tl.tensor,  # (N, K)
    bias_ptr: tl.tensor,  # (N,)
    y_ptr: tl.tensor,  # (M, N)
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)

    acc = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, K, BLOCK):
        ks = start + tl.arange(0, BLOCK)
        x_at = rows[:, None] * K + ks[None, :]
        x = tl.load(x_ptr + x_at, mask=(rows[:, None] < M) & (ks[None, :] < K), other=0.0)
        # BEGIN SOLUTION
        # START: # Your code here: load a tile of w, and add the product to acc.
        w_at = cols[:, None] * K + ks[None, :]
        w = tl.load(w_ptr + w_at, mask=(cols[:, None] < N) & (ks[None, :] < K), other=0.0)
        acc = tl.dot(x, tl.trans(w), acc, input_precision="ieee")
        # END SOLUTION

    # BEGIN SOLUTION
    # START: # Your code here: add the bias, apply the ReLU, and store the tile.
    bias = tl.load(bias_ptr + cols, mask=cols < N, other=0.0)
    y = tl.maximum(acc + bias[None, :], 0.0)
    y_at = rows[:, None] * N + cols[None, :]
    tl.store(y_ptr + y_at, y, mask=(rows[:, None] < M) & (cols[None, :] < N))
    # END SOLUTION
