"""One launch of a compiled kernel, in the form that every target takes."""

from typing import NamedTuple

from torch import Tensor

from warpup.runtime.compiled import Compiled
from warpup.runtime.tensor_maps import TensorMap
from warpup.simulator.batch import Dim3

Argument = Tensor | TensorMap | bytes


class Launch(NamedTuple):
    compiled: Compiled
    grid: Dim3
    block: Dim3
    shared_bytes: int  # the dynamic kind
    arguments: list[Argument]
