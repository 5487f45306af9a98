"""The blocks of one SM copying tiles and computing on them. A model, not a timing."""

from typing import NamedTuple

from warpup.notebook.widgets.base import Widget

TILES = 6
COMPUTE = 1300  # cycles for one pass, as are the copies' times
COPIES = (200, 400, 600, 900, 1300, 2000, 3000)
BLOCKS = (1, 2, 3)


class Pass(NamedTuple):
    block: int
    tile: int
    copy_start: int
    compute_start: int


def schedule(blocks: int, buffers: int, copy: int) -> list[Pass]:
    """One block computes at a time, and copies never delay each other.

    With one buffer a block asks for its next tile when it ends a pass, and with two when it begins.
    """
    asked = [0] * blocks
    free, result = 0, []
    for tile in range(TILES):
        for block in range(blocks):
            start = max(free, asked[block] + copy)
            result.append(Pass(block, tile, asked[block], start))
            free = start + COMPUTE
            asked[block] = free if buffers == 1 else start
    return result


class CopyTimeline(Widget):
    def __init__(self) -> None:
        plans = {
            f"{blocks} {copy}": [schedule(blocks, buffers, copy) for buffers in (1, 2)]
            for blocks in BLOCKS
            for copy in COPIES
        }
        super().__init__(
            data={"blocks": BLOCKS, "copies": COPIES, "compute": COMPUTE, "plans": plans},
            settings={"blocks": 1, "copy": 600},
        )
