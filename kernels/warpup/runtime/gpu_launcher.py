"""Launches a kernel again and again on PyTorch's current stream, at the least cost to the host.

All that the driver reads lies in one block of memory, a frame, which is laid out once:

    tensor maps | arguments that stay | those that change | sizes, stream | attributes | addresses

A launch overwrites the first four parts in one call to `struct`, points each map at its tensor, and
calls the driver. That has copied what it needs when it returns, so the frame can serve again.
"""

import ctypes
import struct
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any, cast

from cuda.bindings import driver
from torch import Tensor

from warpup.runtime.driver_calls import (
    MAP_ALIGNMENT,
    MAP_BYTES,
    calls,
    context_of,
    failure,
    is_selected,
    selected,
)
from warpup.runtime.gpu_module import Module, module_of
from warpup.runtime.launch import SIZES, Launch, Launcher
from warpup.runtime.tensor_maps import TensorMap
from warpup.simulator.batch import Dim3

_CONFIG = struct.Struct("<40xQI4x")  # a CUlaunchConfig: sizes and a stream, then its attributes
_ATTRIBUTE = struct.Struct("<I4x3I52x")  # its kind, and a value of up to 64 bytes
_Id = driver.CUlaunchAttributeID


@cache  # which also keeps them alive
def _attributes(cooperative: bool, overlaps: bool, cluster: Dim3) -> tuple[ctypes.Array, int]:
    """An array of CUlaunchAttribute, and its length."""
    found = []
    if cooperative:
        found.append(_ATTRIBUTE.pack(_Id.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1, 0, 0))
    elif overlaps:  # it may start before the launch before it has ended
        found.append(
            _ATTRIBUTE.pack(_Id.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0)
        )
    if cluster != (1, 1, 1):
        found.append(_ATTRIBUTE.pack(_Id.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, *cluster))
    return ctypes.create_string_buffer(b"".join(found)), len(found)


class _Frames:
    """For all launches of one function whose arguments are packed alike."""

    def __init__(self, module: Module, launch: Launch, changing: Mapping[int, str]) -> None:
        self._module, self._device = module, module.device
        self._function = ctypes.c_void_p(int(module.function))
        self._calls, self._context = calls(), context_of(module.device)
        self._idle: list[tuple[Any, ...]] = []  # a launch takes one, so threads never share it

        indices = range(len(launch.arguments))
        self.maps = [i for i in indices if isinstance(launch.arguments[i], TensorMap)]
        self.staying = [i for i in indices if i not in self.maps and i not in changing]
        places, end = {}, 0
        for index in self.maps + self.staying:
            places[index] = end
            end += MAP_BYTES if index in self.maps else len(_packed(launch.arguments[index]))
        self._moves = []  # where each map that changes lies, and where its tensor's address does
        codes = f"<{end}s"
        for index, code in changing.items():
            if index in places:
                self._moves.append((places[index], end))
            else:
                places[index] = end
            end = struct.calcsize(codes := codes + code)
        self._places = [places[index] for index in indices]
        self._config = end + -end % 8
        self._pack_into = struct.Struct(f"{codes}{-end % 8}x{SIZES.size}sQ").pack_into

        cluster = launch.cluster or (1, 1, 1)
        array, count = _attributes(launch.compiled.syncs_its_grid, launch.overlaps, cluster)
        self._attributes = ctypes.addressof(array), count

    def _new(self) -> tuple[Any, ...]:
        """A frame's memory, and ready-made arguments for each call that reads it."""
        table = self._config + _CONFIG.size
        memory = bytearray(MAP_ALIGNMENT + table + 8 * len(self._places))
        anchor = ctypes.c_char.from_buffer(memory)
        start = -ctypes.addressof(anchor) % MAP_ALIGNMENT
        base = ctypes.addressof(anchor) + start
        _CONFIG.pack_into(memory, start + self._config, *self._attributes)
        addresses = [base + place for place in self._places]
        struct.pack_into(f"{len(addresses)}P", memory, start + table, *addresses)

        moves = [
            (ctypes.byref(anchor, start + place), ctypes.c_void_p.from_address(base + address))
            for place, address in self._moves
        ]
        config = ctypes.byref(anchor, start + self._config)
        parameters = ctypes.byref(anchor, start + table) if addresses else None
        context = ctypes.c_void_p()
        return memory, start, moves, config, parameters, context, ctypes.byref(context)

    def launch(
        self, constants: Mapping[str, Tensor], fixed: bytes, sizes: bytes, values: Iterable[Any]
    ) -> None:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new()
        memory, start, moves, config, parameters, context, into_context = frame
        cuda = self._calls
        cuda.get_context(into_context)
        if context.value != self._context:
            self._idle.append(frame)
            with selected(self._device):
                return self.launch(constants, fixed, sizes, values)
        if constants:
            self._module.constants.fill(constants)
        self._pack_into(memory, start, fixed, *values, sizes, cuda.current_stream(self._device))
        for tensor_map, address in moves:
            if status := cuda.replace_address(tensor_map, address):
                raise failure(status)
        if status := cuda.launch(config, self._function, parameters, None):
            raise failure(status)
        self._idle.append(frame)


def _packed(argument: Any) -> bytes:
    return argument if isinstance(argument, bytes) else struct.pack("P", argument.data_ptr())


def launcher(device: int, launch: Launch, changing: Mapping[int, str]) -> Launcher:
    """`Target.launcher`, for a GPU."""
    if not is_selected(device):
        with selected(device):
            return launcher(device, launch, changing)
    module, arguments = module_of(launch.compiled, device), cast(Any, launch.arguments)
    module.admit(launch)
    key = *changing.items(), launch.overlaps, launch.cluster
    if (frames := module.frames.get(key)) is None:
        frames = module.frames[key] = _Frames(module, launch, changing)
    fixed = [arguments[index].encoded() for index in frames.maps]
    fixed += [_packed(arguments[index]) for index in frames.staying]
    return partial(frames.launch, launch.constants, b"".join(fixed))
