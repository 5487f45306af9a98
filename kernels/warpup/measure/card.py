"""The card that an experiment is for: the GPU, or while it is rehearsed, a description of one."""

import torch

from warpup.hardware.cards import capability
from warpup.runtime.simulation import capturing
from warpup.runtime.target import arch_of

SMALL_CARD = 30 * 2**30  # bytes of memory


def rehearsing() -> bool:
    """Then tensors hold no numbers, each timer makes its calls once, and nothing is measured."""
    return capturing() is not None


def benchmark_device() -> torch.device:
    return torch.device("meta" if rehearsing() else "cuda")


def benchmark_arch() -> str:
    return arch_of(benchmark_device())


def benchmark_dtype() -> torch.dtype:
    """bfloat16 where the tensor cores have it, and float16 on a T4."""
    return torch.bfloat16 if capability(benchmark_arch()) >= 80 else torch.float16


def small_card() -> bool:
    capture = capturing()
    memory = capture.memory if capture else torch.cuda.get_device_properties().total_memory
    return bool(memory < SMALL_CARD)
