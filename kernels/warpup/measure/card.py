"""The card that an experiment is for: the GPU, or while it is rehearsed, a description of one."""

from collections.abc import Collection, Iterable
from typing import TypeVar

import torch
from tqdm import tqdm

from warpup.hardware.cards import capability
from warpup.runtime.target import Capture, arch_of, current

T = TypeVar("T")
SMALL_CARD = 30 * 2**30  # bytes of memory


def rehearsing() -> bool:
    """Then tensors hold no numbers, each timer makes its calls once, and nothing is measured."""
    return isinstance(current(), Capture)


def benchmark_device() -> torch.device:
    return torch.device("meta" if rehearsing() else "cuda")


def benchmark_arch() -> str:
    return arch_of(benchmark_device())


def benchmark_dtype() -> torch.dtype:
    """bfloat16 where the tensor cores have it, and float16 on a T4."""
    return torch.bfloat16 if capability(benchmark_arch()) >= 80 else torch.float16


def small_card() -> bool:
    target = current()
    memory = (
        target.memory
        if isinstance(target, Capture)
        else torch.cuda.get_device_properties().total_memory
    )
    return bool(memory < SMALL_CARD)


def progress(cases: Collection[T]) -> Iterable[T]:
    return cases if rehearsing() else tqdm(cases, "timing")
