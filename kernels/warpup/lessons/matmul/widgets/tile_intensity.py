"""What the two tile sizes of a matrix product buy, and what they cost."""

from itertools import product
from typing import Any

from warpup.hardware.cards import MAX_THREADS_PER_BLOCK, REGISTERS_PER_SM, WARP_SIZE
from warpup.notebook.widgets.base import Widget

BLOCK_SIDES = (16, 32, 64, 128, 256)
THREAD_SIDES = (1, 2, 4, 8, 16)
MAX_REGISTERS = 255
# An H100: its float32 units' 67 TFLOP/s over the 3 TB/s of a copy, and an SM's 128 multiply-adds a
# cycle over the 32 numbers of a wavefront.
RIDGE = 67 / 3
SHARED_RIDGE = 128 / 32


def intensity(rows: int, cols: int) -> float:
    """FLOPs for each byte that a block loads, in float32."""
    return 2 * rows * cols / (4 * (rows + cols))


def tiling(rows: int, cols: int, thread_rows: int, thread_cols: int) -> dict[str, Any]:
    threads = rows * cols // (thread_rows * thread_cols)
    registers = thread_rows * thread_cols + thread_rows + thread_cols  # addresses come on top
    problem = ""
    if registers > MAX_REGISTERS:
        problem = f"A thread needs over {registers} registers, and may have {MAX_REGISTERS}."
    elif threads > MAX_THREADS_PER_BLOCK:
        problem = f"This needs {threads:,} threads, and a block may have {MAX_THREADS_PER_BLOCK:,}."
    elif threads * registers > REGISTERS_PER_SM:
        problem = (
            f"The block needs over {threads * registers:,} registers, "
            f"and an SM has {REGISTERS_PER_SM:,}."
        )
    elif threads < WARP_SIZE:
        problem = f"The block fills only {threads} of a warp's {WARP_SIZE} lanes."
    return {
        "threads": threads,
        "registers": registers,
        "reuse": thread_rows * thread_cols / (thread_rows + thread_cols),
        "problem": problem,
    }


class TileIntensity(Widget):
    def __init__(self) -> None:
        settings = product(BLOCK_SIDES, BLOCK_SIDES, THREAD_SIDES, THREAD_SIDES)
        data = {
            "block_sides": BLOCK_SIDES,
            "thread_sides": THREAD_SIDES,
            "intensity": {m: {n: intensity(m, n) for n in BLOCK_SIDES} for m in BLOCK_SIDES},
            "tilings": {",".join(map(str, sides)): tiling(*sides) for sides in settings},
            "ridge": RIDGE,
            "shared_ridge": SHARED_RIDGE,
        }
        super().__init__(data, {"rows": 32, "cols": 32, "thread_rows": 1, "thread_cols": 1})
