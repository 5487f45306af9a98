"""Loads a cubin into PyTorch's CUDA context, and checks launches against what the driver says."""

import threading
from collections.abc import Hashable
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import torch
from cuda.bindings import driver

from warpup.runtime.compiled import Compiled
from warpup.runtime.constant_memory import ConstantMemory
from warpup.runtime.driver_calls import checked
from warpup.runtime.launch import Launch
from warpup.runtime.toolchain import shared_limit

_Attribute = driver.CUfunction_attribute
_DYNAMIC_SHARED = _Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_changing = threading.Lock()  # held to load a module, or to raise its limit


class Module:
    """Make it, and call it, with its device `selected`."""

    def __init__(self, compiled: Compiled, device: int) -> None:
        self.device = device
        self._module = checked(driver.cuModuleLoadData(compiled.cubin))
        self.function = checked(driver.cuModuleGetFunction(self._module, compiled.entry.encode()))
        self._max_threads = self._attribute(_Attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        self._shared_limit = shared_limit(device)
        self._dynamic_limit = self._attribute(_DYNAMIC_SHARED)
        self.constants = ConstantMemory(self._module, device)
        self.frames: dict[Hashable, Any] = {}  # for `gpu_launcher`, by how arguments are packed

    def _attribute(self, attribute: Any) -> int:
        return int(checked(driver.cuFuncGetAttribute(attribute, self.function)))

    def admit(self, launch: Launch) -> None:
        """Refuses a launch that does not fit, and prepares the function for one that does."""
        launch.check_fits(self._max_threads, self._shared_limit)
        if launch.shared_bytes > self._dynamic_limit:  # above 48 KB, a kernel has to opt in
            with _changing:
                limit = max(launch.shared_bytes, self._dynamic_limit)
                checked(driver.cuFuncSetAttribute(self.function, _DYNAMIC_SHARED, limit))
                self._dynamic_limit = limit
        if launch.compiled.syncs_its_grid:
            self._check_resident(launch)

    def _check_resident(self, launch: Launch) -> None:
        ask = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        room = checked(ask(self.function, prod(launch.block), launch.shared_bytes))
        room *= torch.cuda.get_device_properties(self.device).multi_processor_count
        if prod(launch.grid) > room:
            raise ValueError(
                f"{launch.compiled.name} synchronises its grid, so its blocks must all run at "
                f"once. This GPU holds {room:,} of them, and the grid has {prod(launch.grid):,}."
            )


_modules: WeakKeyDictionary[Compiled, dict[int, Module]] = WeakKeyDictionary()


def module_of(compiled: Compiled, device: int) -> Module:
    loaded = _modules.setdefault(compiled, {})
    if device not in loaded:
        with _changing:
            if device not in loaded:
                loaded[device] = Module(compiled, device)
    return loaded[device]
