"""Launches a Hopper kernel, or a reader's edited copy of one."""

import math
from functools import cache, lru_cache, partial
from importlib.resources import files
from typing import NamedTuple

import torch
from torch import Tensor

from warpup.attention.by_hand import configured
from warpup.attention.work import visible_pairs
from warpup.basics.launching import ceil_div, constant
from warpup.runtime.accounting import Work, report
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.runtime.target import arch_of, sms_of
from warpup.runtime.tensor_maps import TensorMap, tma_can_copy

STEPS = ("tma", "wgmma", "specialized", "overlapped", "scheduled", "optimistic")
# By head size. At 64 softmax takes longer than the products, and there are registers to spare.
TUNED = {64: {"CONSUMERS": 3}, 128: {"CONSUMERS": 2}}


@cache
def kernel_of(step: str) -> CudaKernel:
    if step not in STEPS:
        raise ValueError(f"step must be one of {', '.join(STEPS)}, or a kernel; got {step!r}.")
    source = files(__package__).joinpath(f"{step}.cu").read_text("utf-8")
    return CudaKernel(source, f"attention_{step}")


@cache
def tuned(head_size: int) -> CudaKernel:
    return configured(kernel_of(STEPS[-1]), **TUNED[head_size])


def obstacle(tensors: tuple[Tensor, ...], scale: float, window: int | None) -> str | None:
    """What these kernels need and the inputs lack. The first tensor is q."""
    q = tensors[0]
    if arch_of(q.device) != "sm_90":
        return f"an H100 or H200 (sm_90); this is {arch_of(q.device)}"
    if q.itemsize != 2 or q.shape[3] not in TUNED:
        return f"float16 or bfloat16, and a head size of 64 or 128; got {q.dtype} and {q.shape[3]}"
    if window is not None or not 1e-30 < scale < 1e30:
        return "a positive scale, and no window"
    if not all(map(tma_can_copy, tensors)):
        return "contiguous rows that start on multiples of 16 bytes"
    return None


def shared_bytes(head_size: int, consumers: int, block_n: int, stages: int) -> int:
    """Q, the output on its way out, the ring of K and V, and a kilobyte for the barriers."""
    return 2 * (64 * consumers + stages * block_n) * head_size * 2 + 1024


class Plan(NamedTuple):
    kernel: CudaKernel
    threads: int
    shared: int
    block_m: int
    block_n: int
    persistent: bool


@lru_cache(maxsize=256)
def plan(kernel: CudaKernel, dtype: torch.dtype, head_size: int, causal: bool) -> Plan:
    """The launch follows the kernel's own text, so that a reader can edit its sizes there."""
    kernel = configured(kernel, BF16=int(dtype == torch.bfloat16), D=head_size, CAUSAL=int(causal))
    consumers, block_n, stages = (constant(kernel, n) for n in ("CONSUMERS", "BLOCK_N", "STAGES"))
    warpgroups = consumers + ("void produce(" in kernel.source)
    shared = shared_bytes(head_size, consumers, block_n, stages)
    persistent = "gridDim.x" in kernel.source
    return Plan(kernel, 128 * warpgroups, shared, 64 * consumers, block_n, persistent)


def launch(
    kernel: CudaKernel,
    tensors: tuple[Tensor, Tensor, Tensor, Tensor],  # q, k, v and o
    lse: Tensor | None,
    causal: bool,
    scale: float,
) -> None:
    """Fill o and `lse`. The inputs are checked, and have no `obstacle`."""
    q, k, v, o = tensors
    (B, H, M, D), (_, kv_heads, N, _) = q.shape, k.shape
    kernel, threads, shared, block_m, block_n, persistent = plan(kernel, q.dtype, D, causal)
    blocks, counter = B * H * ceil_div(M, block_m), None
    if persistent and blocks > sms_of(q.device):
        # A new counter each time: a kept one would be shared between streams or graphs.
        blocks, counter = sms_of(q.device), q.new_zeros(1, dtype=torch.int32)
    maps = TensorMap(q, 64), TensorMap(k, block_n), TensorMap(v, block_n), TensorMap(o, 16)
    sizes = B, H, H // kv_heads, M, N, scale * math.log2(math.e)
    flops = 4 * B * H * D * visible_pairs(M, N, causal=causal, window=None)
    moved = 2 * (q.nbytes + k.nbytes) + (0 if lse is None else lse.nbytes)
    run = partial(kernel[blocks, threads, shared], *maps, lse, counter, *sizes)
    report(Work("flash_attention", flops, moved, q.dtype), run)
