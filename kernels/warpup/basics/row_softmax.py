"""Launches the softmaxes."""

from torch import Tensor

from warpup.basics.launching import Step, checked, choose, declared, with_macros
from warpup.hardware.cards import MAX_THREADS_PER_BLOCK, WARP_SIZE
from warpup.hardware.rounding import ceil_div
from warpup.runtime.target import Work, report

FLOPS_PER_ELEMENT = 5  # maximum, subtraction, exponential, sum and division
SHORT_ROW = 1024  # up to here, twice the threads with half the items are 1% faster on an H100


def softmax(x: Tensor, *, step: Step = "registers") -> Tensor:
    """The softmax of each row of a matrix. Steps: "thread", "tree", "shuffle", "online", and
    "registers", which hands rows too long for a block's registers to "online"."""
    name, kernel = choose("softmax", step)
    (x,) = checked({"x": "rows cols"}, x)
    rows, cols = x.shape
    if name == "registers":
        if isinstance(step, str) and cols <= SHORT_ROW:
            kernel = with_macros(kernel, ITEMS=8)
        (items,) = declared(kernel, x, "ITEMS")
        threads = WARP_SIZE * ceil_div(cols, WARP_SIZE * items)
        if threads > MAX_THREADS_PER_BLOCK:
            return softmax(x, step="online")
    else:
        (threads,) = declared(kernel, x, "THREADS")

    y = x.new_empty(x.shape)
    if y.numel():
        blocks, sizes = (ceil_div(rows, threads), x.shape) if name == "thread" else (rows, [cols])
        work = Work("softmax", FLOPS_PER_ELEMENT * x.numel(), 2 * x.nbytes, x.dtype)
        report(work, lambda: kernel[blocks, threads](x, y, *sizes))
    return y
