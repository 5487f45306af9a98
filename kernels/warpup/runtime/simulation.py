"""The settings of a simulation, and the way from tensors into the simulator."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

import numpy as np
import torch

from warpup.hardware.cards import ARCHITECTURES, MAX_BLOCK, MAX_GRID, MAX_THREADS_PER_BLOCK
from warpup.runtime.compiled import Compiled
from warpup.runtime.launch import Launch
from warpup.simulator.batch import Dim3
from warpup.simulator.global_memory import Buffer
from warpup.simulator.launch import MAX_INSTRUCTIONS, launch
from warpup.simulator.profile import Profile

SIMULATED = ("sm_75", "sm_80", "sm_86", "sm_89")
ALLOCATION_ALIGNMENT = 512  # of PyTorch's GPU allocator


@dataclass
class Simulation:
    arch: str
    profile: Profile | None = None  # None: do not count
    max_instructions: int = MAX_INSTRUCTIONS
    captured: list[Launch] | None = None  # a list: collect the launches, and run nothing
    sms: int = 0  # with `memory`, of the card that a capture stands in for
    memory: int = 0

    def launch(
        self,
        compiled: Compiled,
        grid: Dim3,
        block: Dim3,
        arguments: list[Buffer | bytes],
        dynamic_bytes: int,
    ) -> None:
        known = len(self.profile.sites) if self.profile else 0
        launch(
            compiled.program,
            grid,
            block,
            arguments,
            dynamic_bytes=dynamic_bytes,
            sms=ARCHITECTURES[self.arch].sms,
            profile=self.profile,
            max_instructions=self.max_instructions,
            # In Triton's reductions, the copies can differ in rounding or in the sign of a zero.
            replicas=compiled.ttgir is not None,
        )
        for site in self.profile.sites[known:] if self.profile else ():
            site.flags = lambda: compiled.flags  # disassembles only if somebody asks


stack: list[Simulation] = []  # the open `simulate` and `compile` blocks, innermost last


@contextmanager
def entered(simulation: Simulation | None) -> Iterator[None]:
    depth = len(stack)
    stack.extend(filter(None, [simulation]))
    try:
        yield
    finally:
        del stack[depth:]


def check_dimensions(grid: Dim3, block: Dim3) -> None:
    """Refuse what every GPU would refuse."""
    if not 0 < prod(block) <= MAX_THREADS_PER_BLOCK:
        raise ValueError(
            f"A block holds 1 to {MAX_THREADS_PER_BLOCK} threads; block {block} has {prod(block)}."
        )
    for name, sizes, limits in (("block", block, MAX_BLOCK), ("grid", grid, MAX_GRID)):
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            if not 0 <= size <= limit:
                raise ValueError(f"{name}.{axis} must be between 0 and {limit:,}; got {size:,}.")


def buffer_of(tensor: torch.Tensor, name: str) -> Buffer:
    """The tensor's own memory, aligned as the same view of a GPU allocation would be."""
    if tensor.device.type != "cpu":
        raise ValueError(
            f"The simulator runs on CPU tensors, and `{name}` is on {tensor.device}. "
            f"Pass {name}.cpu()."
        )
    item = tensor.element_size()
    if tensor.numel() == 0:
        return Buffer(name, np.zeros(0, np.uint8), item)
    axes = [(n, step) for n, step in zip(tensor.shape, tensor.stride(), strict=True) if step]
    span = 1 + sum((n - 1) * step for n, step in axes)
    data = np.asarray((ctypes.c_uint8 * (span * item)).from_address(tensor.data_ptr()))
    owned = None
    if prod(n for n, _ in axes) < span:
        marks = torch.zeros(span, dtype=torch.bool, device="cpu")
        marks.as_strided([n for n, _ in axes], [step for _, step in axes]).fill_(True)
        owned = marks.numpy()
    offset = int(tensor.storage_offset()) * item
    lead = (offset + (tensor.data_ptr() - offset) % 16) % ALLOCATION_ALIGNMENT
    return Buffer(name, data, item, lead, owned)


def capturing() -> Simulation | None:
    return stack[-1] if stack and stack[-1].captured is not None else None
