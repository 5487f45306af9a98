"""Writes each sequence's newest key into a contiguous cache."""

import triton
import triton.language as tl


@triton.jit
def append_kernel(
    new_ptr: tl.tensor,  # (B, Hkv, D)
    cache_ptr: tl.tensor,  # (B, Hkv, N, D)
    kv_lens_ptr: tl.tensor,  # (B,): counts the new token
    N: tl.tensor,
    KV_HEADS: tl.constexpr,
    D: tl.constexpr,
) -> None:
    pair = tl.program_id(0)  # sequence * Hkv + KV head
    dims = tl.arange(0, D)
    new = tl.load(new_ptr + pair * D + dims)
    # BEGIN SOLUTION
    # START: # Your code here.
    length = tl.load(kv_lens_ptr + pair // KV_HEADS)
    slot = pair.to(tl.int64) * N + length - 1
    tl.store(cache_ptr + slot * D + dims, new)
    # END SOLUTION
