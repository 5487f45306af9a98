"""Launches the transposes."""

from torch import Tensor

from warpup.basics.launching import Step, checked, choose, declared
from warpup.hardware.rounding import ceil_div
from warpup.runtime.target import Work, report


def transpose(x: Tensor, *, step: Step = "large") -> Tensor:
    """A contiguous copy of x.T. Steps: "naive", "tiled", "padded", "swizzled", "large"."""
    _, kernel = choose("transpose", step)
    (x,) = checked({"x": "rows cols"}, x)
    rows, cols = x.shape
    y = x.new_empty((cols, rows))
    tile, block_y = declared(kernel, x, "TILE", "BLOCK_Y")
    launch = kernel[ceil_div(rows, tile) * ceil_div(cols, tile), (tile, block_y)]
    report(Work("transpose", 0, 2 * x.nbytes, x.dtype), lambda: launch(x, y, rows, cols))
    return y
