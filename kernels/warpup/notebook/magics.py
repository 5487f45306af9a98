"""`%%cuda`: a cell of CUDA C++, whose kernels become Python variables, or a whole program."""

import re
from typing import Any

from warpup.runtime import nvcc
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.runtime.devices import default_device
from warpup.runtime.nvrtc import CompileError
from warpup.runtime.parameters import kernel_names
from warpup.runtime.target import arch_of


def _program_output(source: str) -> str:
    if reason := nvcc.obstacle():
        return (
            f"This cell is a whole program, and was not run: {reason}.\n"
            "Colab's GPU runtimes have both a GPU and nvcc. The other cells do not need this one."
        )
    return nvcc.build_and_run(source).rstrip("\n")


def register(shell: Any) -> None:
    from IPython.core.error import UsageError

    def cuda(line: str, cell: str) -> None:
        """Compile the cell, and bind each kernel to its name. For a template, name the instance
        on the first line: %%cuda transpose<32>. To compile for another card: %%cuda sm_90

        A cell with a `main` is a whole program instead: it is built with nvcc, and run."""
        source = f"\n{cell}"  # so that the compiler's line numbers are the cell's
        if nvcc.is_program(cell):
            if line.strip():
                raise UsageError(f"A whole program takes nothing after %%cuda; got {line!r}.")
            try:
                print(_program_output(source))
            except (CompileError, nvcc.ProgramError) as error:
                raise UsageError(str(error)) from None
            return
        other = re.fullmatch(r"sm_\d+", line.strip())
        arch = other[0] if other else arch_of(default_device())
        names = [line.strip()] if line.strip() and not other else kernel_names(cell)
        if not names:
            raise UsageError("This cell defines no __global__ function, and no main.")
        kernels = {name.partition("<")[0]: CudaKernel(source, name) for name in names}
        try:
            reports = [compile(k, arch=arch) for k in kernels.values()]
        except CompileError as error:
            raise UsageError(str(error)) from None  # shown without a traceback
        shell.push(kernels)
        print(*reports, sep="\n")

    shell.register_magic_function(cuda, "cell")
