"""A module's __constant__ arrays on a GPU, which all its launches share, on every stream."""

from collections.abc import Mapping
from typing import Any

import torch
from cuda.bindings import driver
from torch import Tensor

from warpup.runtime.driver_calls import calls, checked


class ConstantMemory:
    def __init__(self, module: Any, device: int) -> None:
        self._module, self._device = module, device
        self._held: dict[str, tuple[Tensor, Tensor]] = {}  # as given, and on this GPU
        self._readers: dict[int, torch.cuda.Stream] = {}  # the first is the one that filled them
        self._in_graphs: list[Tensor] = []  # which a replay may copy in at any time

    def fill(self, constants: Mapping[str, Tensor]) -> None:
        """For the next launch on the current stream. A graph gets copies of its own to make."""
        stream = calls().current_stream(self._device)
        new = [name for name, x in constants.items() if self._held.get(name, (None,))[0] is not x]
        self._held |= {name: (constants[name], constants[name].cuda(self._device)) for name in new}
        if capturing := torch.cuda.is_current_stream_capturing():
            self._in_graphs += [self._held[name][1] for name in constants]
        else:
            self._wait(stream, filling=bool(new or self._in_graphs))
        for name in constants if self._in_graphs else new:
            address = checked(driver.cuModuleGetGlobal(self._module, name.encode()))
            data = self._held[name][1]
            checked(driver.cuMemcpyDtoDAsync(address, data.data_ptr(), data.nbytes, stream))
            if not capturing:
                data.record_stream(self._readers[stream])  # it may be freed before it is read

    def _wait(self, stream: int, *, filling: bool) -> None:
        """A filling waits for the old values' readers, and a new reader for the filling."""
        if [*self._readers] == [stream] or (stream in self._readers and not filling):
            return
        own, others = torch.cuda.current_stream(self._device), [*self._readers.values()]
        for other in others if filling else others[:1]:
            own.wait_stream(other)
        self._readers = ({} if filling else self._readers) | {stream: own}
