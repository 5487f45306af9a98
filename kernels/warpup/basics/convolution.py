"""Launches the 1D convolutions."""

import threading

from torch import Tensor

from warpup.basics.add import vector_add
from warpup.basics.launching import Step, checked, choose, declared, with_macros
from warpup.hardware.rounding import ceil_div
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.runtime.target import Work, report

MAX_UNROLLED = 64  # taps; a longer filter is applied in pieces, whose results are added
_filling = threading.Lock()  # every thread shares a kernel, and so the filter in its constants


def _run(name: str, kernel: CudaKernel, x: Tensor, w: Tensor) -> Tensor:
    y = x.new_empty((len(x) - len(w) + 1,))
    (threads,) = declared(kernel, x, "THREADS")
    (outputs,) = declared(kernel, x, "OUTPUTS") if name == "registers" else (1,)
    blocks = ceil_div(len(y), threads * outputs)
    if name == "naive":
        kernel[blocks, threads](x, w, y, len(x), len(w))
    else:
        kernel = with_macros(kernel, TAPS=len(w))
        with _filling:
            kernel.set_constant("w", w)
            kernel[blocks, threads](x, y, len(x))
    return y


def conv1d(x: Tensor, w: Tensor, *, step: Step = "registers") -> Tensor:
    """y[i] = sum of x[i + k] * w[k], wherever w lies wholly within x: torch's "valid" result.

    Steps: "naive", "constant", "shared", "registers".
    """
    name, kernel = choose("conv1d", step)
    x, w = checked({"x": "n", "w": "taps"}, x, w)
    if len(w) == 0:
        raise ValueError("w must have at least one element.")
    outputs = len(x) - len(w) + 1
    if outputs <= 0:
        return x.new_empty((0,))

    def run() -> Tensor:
        y = None
        for start in range(0, len(w), MAX_UNROLLED):
            piece = w[start : start + MAX_UNROLLED]
            part = _run(name, kernel, x[start : start + outputs + len(piece) - 1], piece)
            y = part if y is None else vector_add(y, part)
        assert y is not None
        return y

    moved = x.nbytes + w.nbytes + outputs * x.itemsize
    return report(Work("conv1d", 2 * outputs * len(w), moved, x.dtype), run)
