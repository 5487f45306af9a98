"""Decides where a launch goes: to a GPU, to the simulator, or only to the compiler.

Triton keeps one active driver for the whole process, so this state is process-wide too.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from warpup.hardware.cards import ARCHITECTURES
from warpup.runtime.simulation import SIMULATED, Simulation, capturing, entered, stack
from warpup.runtime.toolchain import gpu_problem, has_compilers, require_compilers
from warpup.simulator.launch import MAX_INSTRUCTIONS
from warpup.simulator.profile import Profile


def _simulated(arch: str, name: str) -> str:
    if arch not in SIMULATED:
        raise ValueError(
            f"{name} must be one of {', '.join(SIMULATED)}; got {arch!r}. Code for newer cards can "
            "be read with warpup.compile, and runs only on those cards."
        )
    return arch


def default_arch() -> str:
    """The card that the simulator stands in for, unless told otherwise."""
    return _simulated(os.environ.get("WARPUP_SIMULATE") or "sm_80", "WARPUP_SIMULATE")


def default_device() -> torch.device:
    """The GPU if there is one, and WARPUP_SIMULATE is not set; otherwise the CPU."""
    if os.environ.get("WARPUP_SIMULATE") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return torch.device("cpu")
    if problem := gpu_problem():
        raise RuntimeError(problem)
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def make_default(device: torch.device) -> None:
    """From now on, send bare Triton launches to this device, or to the simulator for a CPU."""
    if has_compilers():
        from warpup.runtime import triton_driver

        triton_driver.activate(Simulation(default_arch()) if device.type == "cpu" else None)


@cache
def _gpu_arch(device: torch.device) -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device))


def arch_of(device: torch.device) -> str:
    """The architecture that a launch on tensors of this device is compiled for."""
    if stack and (device.type == "cpu" or stack[-1].captured is not None):
        return stack[-1].arch
    return _gpu_arch(device) if device.type == "cuda" else default_arch()


@contextmanager
def using(simulation: Simulation | None) -> Iterator[None]:
    """Send launches to `simulation`, or to the real GPU for None; then restore what was there."""
    require_compilers()
    from warpup.runtime import triton_driver

    with triton_driver.activated(simulation), entered(simulation):
        yield


@contextmanager
def running_on(device: torch.device) -> Iterator[None]:
    """Launches inside go to the GPU or to the simulator, as suits tensors on `device`."""
    if stack and (device.type == "cpu" or stack[-1].captured is not None):
        yield
    elif device.type == "cpu":
        with using(Simulation(default_arch())):
            yield
    elif device.type != "cuda":
        raise ValueError(f"Kernels take CUDA or CPU tensors; got a tensor on {device}.")
    elif stack:
        raise ValueError(
            f"Inside warpup.simulate, tensors must be on the CPU; got one on {device}. "
            "Pass tensor.cpu()."
        )
    else:
        with using(None), torch.cuda.device(device):
            from warpup.runtime.gpu_module import make_current

            make_current(torch.cuda.current_device())
            yield


@contextmanager
def simulate(
    arch: str | None = None, *, max_instructions: int = MAX_INSTRUCTIONS
) -> Iterator[Profile]:
    """Run the launches inside on the simulator, and count their memory traffic.

    `arch` is "sm_75", "sm_80", "sm_86" or "sm_89"; the default is WARPUP_SIMULATE, or else
    "sm_80". A kernel that is still running after `max_instructions` is taken to be endless.
    """
    profile = Profile(arch=default_arch() if arch is None else _simulated(arch, "arch"))
    with using(Simulation(profile.arch, profile, max_instructions)):
        yield profile


def sms_of(device: torch.device) -> int:
    if (capture := capturing()) and capture.sms:
        return capture.sms
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).multi_processor_count
    return ARCHITECTURES[arch_of(device)].sms


def seeded(device: torch.device | str, seed: int = 0) -> torch.Generator:
    """For random tensors on `device`. Those of a capture hold no numbers, and any will do."""
    return torch.Generator("cpu" if str(device) == "meta" else device).manual_seed(seed)
