"""Where the 16-byte pieces of a tile lie in shared memory, with and without a swizzle."""

from warpup.hardware.banks import wavefronts
from warpup.notebook.widgets.base import Widget

PIECE = 16  # bytes
SIDE = 8  # rows of the picture, and pieces in a row of 64 two-byte numbers


def place(row: int, piece: int, phases: int) -> int:
    """The byte at which a piece is stored. `phases` is Triton's maxPhase; 1 means no swizzle."""
    return (row * SIDE + (piece ^ row % phases)) * PIECE


class Swizzle(Widget):
    def __init__(self) -> None:
        layouts = {}
        for phases in (1, 2, 4, 8):
            places = [[place(row, piece, phases) for piece in range(SIDE)] for row in range(SIDE)]
            # Four groups of eight lanes make the same access, and each group pays for itself.
            cost = wavefronts([row[0] for row in places] * 4, PIECE) // 4
            layouts[str(phases)] = {"places": places, "wavefronts": cost}
        super().__init__(data={"layouts": layouts}, settings={"phases": "8", "piece": 0})
