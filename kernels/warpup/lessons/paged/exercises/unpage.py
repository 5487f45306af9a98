"""Copies one sequence's rows out of a paged cache, in order."""

import triton
import triton.language as tl


@triton.jit
def unpage_kernel(
    cache_ptr: tl.tensor,  # (blocks, BLOCK_SIZE, D)
    table_ptr: tl.tensor,  # one entry for each of the sequence's blocks
    out_ptr: tl.tensor,  # (length, D)
    length: tl.tensor,
    D: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    tokens = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    dims = tl.arange(0, D)
    real = tokens < length
    # BEGIN SOLUTION
    # START: slots = tokens  # Your code here: this is right only for a contiguous cache.
    blocks = tl.load(table_ptr + tokens // BLOCK_SIZE, mask=real, other=0)
    slots = blocks * BLOCK_SIZE + tokens % BLOCK_SIZE
    # END SOLUTION
    rows = tl.load(cache_ptr + slots[:, None] * D + dims[None, :], mask=real[:, None])
    tl.store(out_ptr + tokens[:, None] * D + dims[None, :], rows, mask=real[:, None])
