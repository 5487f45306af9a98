"""`warpup.CudaKernel`: a CUDA C++ kernel that runs on a GPU's tensors, or simulated on a CPU's."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from warpup.hardware.cards import ARCHITECTURES, REGISTERS_PER_SM
from warpup.hardware.occupancy import occupancy
from warpup.runtime import nvrtc
from warpup.runtime.accounting import Work, report
from warpup.runtime.compiled import Compiled
from warpup.runtime.launch import Launch
from warpup.runtime.parameters import Parameter, as_bytes, parameters_of, without_comments
from warpup.runtime.simulation import buffer_of, check_dimensions, stack
from warpup.runtime.target import arch_of, default_device, running_on
from warpup.runtime.tensor_maps import TensorMap
from warpup.simulator.batch import Dim3
from warpup.simulator.ptx import Variable

if TYPE_CHECKING:
    from warpup.runtime.gpu_module import GpuModule


def _dim3(size: Any, name: str) -> Dim3:
    sizes = list(size) if isinstance(size, Sequence) else [size]
    try:
        x, y, z = (*map(operator.index, sizes), *[1] * (3 - len(sizes) if sizes else 0))
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be an integer, or up to three of them; got {size!r}"
        ) from None
    return x, y, z


class CudaKernel:
    """The __global__ function `name` in `source`, with `defines` as its macros.

    Launch it with `kernel[grid, block](*args)`, or `kernel[grid, block, shared_bytes](*args)` for
    dynamic shared memory. It is compiled on first use, once for each architecture.
    """

    def __init__(self, source: str, name: str, defines: Mapping[str, object] | None = None) -> None:
        self.source, self.name, self.defines = source, name, dict(defines or {})
        self._builds: dict[str, nvrtc.Build] = {}
        self._parameters: dict[str, list[Parameter]] = {}
        self._modules: dict[torch.device, GpuModule] = {}
        self._constants: dict[str, Tensor] = {}
        self._written: dict[tuple[torch.device, str], Tensor] = {}

    def __repr__(self) -> str:
        return f"<CudaKernel {self.name}>"

    def _build(self, arch: str) -> nvrtc.Build:
        if arch not in self._builds:
            build = self._builds[arch] = nvrtc.build(self.source, self.name, self.defines, arch)
            self._parameters[arch] = parameters_of(self.source, self.name, build.parameter_types)
        return self._builds[arch]

    def __call__(self, *args: Any) -> NoReturn:
        """A launch needs a grid and a block, so this only says how to give them."""
        raise TypeError(
            f"Launch a kernel as {self.name}[grid, block](...) or "
            f"{self.name}[grid, block, shared_bytes](...)."
        )

    def __getitem__(self, configuration: tuple[Any, ...]) -> Callable[..., None]:
        if not isinstance(configuration, tuple) or len(configuration) not in (2, 3):
            self()
        grid, block = _dim3(configuration[0], "grid"), _dim3(configuration[1], "block")
        check_dimensions(grid, block)
        shared_bytes = configuration[2] if len(configuration) == 3 else 0
        if not isinstance(shared_bytes, int | np.integer) or shared_bytes < 0:
            raise ValueError(f"shared_bytes must be an integer, 0 or more; got {shared_bytes!r}")
        launch = partial(self._launch, grid, block, int(shared_bytes))
        return lambda *args: report(Work(self.name), partial(launch, *args))

    def set_constant(self, name: str, tensor: Tensor) -> None:
        """Fill the start of the __constant__ array `name`, for all later launches."""
        pattern = rf"__constant__\s+(?:const\s+)?([\w ]+?)\s+{re.escape(name)}\b"
        declared = re.search(pattern, without_comments(self.source))
        Parameter(name, f"{declared[1] if declared else 'void'}*").convert(tensor)
        variable = self._constant(self._build(arch_of(tensor.device)).compiled, name)
        if tensor.nbytes > variable.size:
            raise ValueError(
                f"`{name}` holds {variable.size} bytes; the tensor has {tensor.nbytes}."
            )
        self._constants[name] = tensor.detach().clone(memory_format=torch.contiguous_format)

    @staticmethod
    def _constant(compiled: Compiled, name: str) -> Variable:
        constants = {v.name: v for v in compiled.program.statics if v.space == "const"}
        if name not in constants:
            known = ", ".join(constants) or "none"
            raise ValueError(f"The source has no __constant__ named `{name}`; it has {known}.")
        return constants[name]

    def _launch(self, grid: Dim3, block: Dim3, shared_bytes: int, *args: Any) -> None:
        tensors = [arg for arg in args if isinstance(arg, Tensor | TensorMap)]
        device = (
            tensors[0].device if tensors else torch.device("cpu") if stack else default_device()
        )
        with running_on(device):
            arch = arch_of(device)
            compiled = self._build(arch).compiled
            arguments = self._convert(self._parameters[arch], args, device)
            if stack and stack[-1].captured is not None:
                given = [
                    a if isinstance(a, TensorMap) else b
                    for a, b in zip(args, arguments, strict=True)
                ]
                stack[-1].captured.append(Launch(compiled, grid, block, shared_bytes, given))
            elif prod(grid) and device.type == "cuda":
                self._run_on_gpu(compiled, grid, block, shared_bytes, arguments)
            elif prod(grid):
                self._simulate(compiled, grid, block, shared_bytes, arguments)

    def _convert(
        self, parameters: list[Parameter], args: tuple[Any, ...], device: torch.device
    ) -> list[Tensor | bytes]:
        if len(args) != len(parameters):
            names = [parameter.name for parameter in parameters]
            missing = f": `{names[len(args)]}` is missing" if len(args) < len(names) else ""
            raise TypeError(
                f"{self.name}({', '.join(names)}) takes {len(names)} arguments; "
                f"got {len(args)}{missing}."
            )
        arguments = [p.convert(arg) for p, arg in zip(parameters, args, strict=True)]
        for parameter, argument in zip(parameters, arguments, strict=True):
            if not isinstance(argument, bytes) and argument.device != device:
                raise ValueError(
                    f"`{parameter.name}` is on {argument.device}, but the first tensor is on "
                    f"{device}. A kernel's tensors must all be on one device."
                )
        return [a.encoded() if isinstance(a, TensorMap) else a for a in arguments]

    def _check_fits(
        self, compiled: Compiled, threads: int, max_threads: int, shared: int, max_shared: int
    ) -> None:
        if compiled.shared_bytes + shared > max_shared:
            raise ValueError(
                f"{self.name} needs {compiled.shared_bytes + shared:,} bytes of shared memory, and "
                f"a block on {compiled.arch} can have {max_shared:,}."
            )
        if threads > max_threads:
            raise ValueError(
                f"{self.name} cannot run {threads} threads in a block: its __launch_bounds__, or "
                f"its {compiled.registers} registers a thread out of an SM's {REGISTERS_PER_SM:,}, "
                "allow fewer."
            )

    def _run_on_gpu(
        self, compiled: Compiled, grid: Dim3, block: Dim3, shared: int, args: list[Tensor | bytes]
    ) -> None:
        from warpup.runtime.gpu_module import GpuModule

        device = torch.device("cuda", torch.cuda.current_device())
        if device not in self._modules:
            self._modules[device] = GpuModule(compiled, device)
        module = self._modules[device]
        self._check_fits(compiled, prod(block), module.max_threads, shared, module.shared_limit)
        for name, tensor in self._constants.items():
            if self._written.get((device, name)) is not tensor:
                module.write(name, tensor.to(device))
                self._written[device, name] = tensor
        module.launch(grid, block, args, shared)

    def _simulate(
        self, compiled: Compiled, grid: Dim3, block: Dim3, shared: int, args: list[Tensor | bytes]
    ) -> None:
        card, program, threads = ARCHITECTURES[compiled.arch], compiled.program, prod(block)
        fits = occupancy(card, threads, compiled.registers, 0).blocks > 0
        max_threads = (program.max_threads or threads) if fits else 0
        self._check_fits(compiled, threads, max_threads, shared, card.shared_per_block)
        for name, tensor in self._constants.items():
            data = np.frombuffer(as_bytes(tensor), np.uint8)
            program.statics[self._constant(compiled, name)][: len(data)] = data
        arguments = [
            arg if isinstance(arg, bytes) else buffer_of(arg, parameter.name)
            for parameter, arg in zip(self._parameters[compiled.arch], args, strict=True)
        ]
        stack[-1].launch(compiled, grid, block, arguments, shared)
