"""A merge that never loads the part of an empty split."""

import triton
import triton.language as tl


@triton.jit
def careful_merge_kernel(
    parts_ptr: tl.tensor,  # (rows, splits, D)
    lse_ptr: tl.tensor,  # (rows, splits)
    o_ptr: tl.tensor,  # (rows, D)
    splits: tl.tensor,
    D: tl.constexpr,
    BLOCK_S: tl.constexpr,  # `splits`, rounded up to a power of two
) -> None:
    row = tl.program_id(0)
    dims = tl.arange(0, D)
    part = row * splits + tl.arange(0, BLOCK_S)
    real = tl.arange(0, BLOCK_S) < splits
    lse = tl.load(lse_ptr + part, mask=real, other=-float("inf"))
    parts_at = parts_ptr + part[:, None] * D + dims[None, :]
    # BEGIN SOLUTION
    # START: parts = tl.load(parts_at, mask=real[:, None], other=0.0)  # Mend this.
    has_keys = lse > -float("inf")
    parts = tl.load(parts_at, mask=has_keys[:, None], other=0.0)
    # END SOLUTION
    weights = tl.exp(lse - tl.max(lse))
    tl.store(o_ptr + row * D + dims, tl.sum(weights[:, None] * parts, axis=0) / tl.sum(weights))
