"""Launches the vector and matrix additions."""

from torch import Tensor

from warpup.basics.launching import Step, bands, checked, choose, declared
from warpup.hardware.rounding import ceil_div
from warpup.runtime.target import Work, report


def vector_add(a: Tensor, b: Tensor, *, step: Step = "vector") -> Tensor:
    """a + b. Steps: "scalar", "vector"."""
    name, kernel = choose("vector_add", step)
    a, b = checked({"a": "n", "b": "n"}, a, b)
    c = a.new_empty(a.shape)
    (threads,) = declared(kernel, a, "THREADS")
    launch = kernel[ceil_div(len(c), threads * (4 if name == "vector" else 1)), threads]
    report(Work("vector_add", len(c), 3 * c.nbytes, c.dtype), lambda: launch(a, b, c, len(c)))
    return c


def matrix_add(a: Tensor, b: Tensor, *, step: Step = "flat") -> Tensor:
    """a + b. Steps: "columns", "rows", and "flat", which adds the matrices as long vectors."""
    name, kernel = choose("matrix_add", step)
    a, b = checked({"a": "rows cols", "b": "rows cols"}, a, b)
    if name == "flat":
        return vector_add(a.view(-1), b.view(-1), step=kernel).view(a.shape)

    c = a.new_empty(a.shape)
    block = declared(kernel, a, "BLOCK_X", "BLOCK_Y")
    wide, high = block if name == "rows" else block[::-1]

    def run() -> None:
        for band in bands(len(c), high):
            rows, cols = c[band].shape
            grid = (ceil_div(cols, wide), ceil_div(rows, high))
            kernel[grid, block](a[band], b[band], c[band], rows, cols)

    report(Work("matrix_add", c.numel(), 3 * c.nbytes, c.dtype), run)
    return c
