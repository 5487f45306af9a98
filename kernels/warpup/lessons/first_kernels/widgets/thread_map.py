"""Which element each thread of a grid takes, in the vector addition and the two matrix ones."""

from itertools import product
from typing import Any

from warpup.notebook.widgets.base import Widget

LENGTH = 150
ROWS, COLS = 11, 27
WRAP = 32  # the vector is drawn in lines of this many elements
SHAPES = {32: (8, 4), 64: (16, 4), 128: (16, 8)}  # of a matrix's blocks, by their threads


def launch(kernel: str, threads: int) -> dict[str, Any]:
    """`cells[block][thread]` is a row and a column. Blocks and threads are counted x first."""
    if kernel == "vector":
        blocks = -(-LENGTH // threads)
        cells = [[divmod(b * threads + t, WRAP) for t in range(threads)] for b in range(blocks)]
        return {"grid": (blocks, 1), "block": (threads, 1), "cells": cells}
    block = SHAPES[threads]
    places = list(product(range(block[1]), range(block[0])))  # (threadIdx.y, threadIdx.x)
    wide, high = block if kernel == "rows" else block[::-1]
    if kernel == "columns":
        places = [(x, y) for y, x in places]
    grid = (-(-COLS // wide), -(-ROWS // high))
    cells = [
        [(y * high + down, x * wide + across) for down, across in places]
        for y, x in product(range(grid[1]), range(grid[0]))
    ]
    return {"grid": grid, "block": block, "cells": cells}


class ThreadMap(Widget):
    def __init__(self, kernel: str = "vector") -> None:
        kernels = ("vector", "rows", "columns")
        if kernel not in kernels:
            raise ValueError(f"kernel must be one of {', '.join(kernels)}; got {kernel!r}.")
        launches = {name: {str(t): launch(name, t) for t in SHAPES} for name in kernels}
        super().__init__(
            data={"launches": launches, "n": LENGTH, "rows": ROWS, "cols": COLS, "wrap": WRAP},
            settings={"kernel": kernel, "threads": "64", "block": 1, "thread": 5},
        )
