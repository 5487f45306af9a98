"""One element's way through a transpose, and the accesses of the warps that carry it."""

from collections.abc import Callable
from typing import Any

from warpup.basics.launching import step_kernel
from warpup.hardware.banks import wavefronts
from warpup.hardware.cards import WARP_SIZE
from warpup.notebook.widgets.base import Widget

# The word of shared memory in which each step keeps the tile's element (r, c).
LAYOUTS: dict[str, Callable[[int, int], int]] = {
    "tiled": lambda r, c: WARP_SIZE * r + c,
    "padded": lambda r, c: (WARP_SIZE + 1) * r + c,
    "swizzled": lambda r, c: WARP_SIZE * r + (c ^ r),
}
STEPS = ("naive", *LAYOUTS)


def _describe(step: str) -> dict[str, Any]:
    (warps,) = step_kernel("transpose", step).constants("BLOCK_Y")
    if step not in LAYOUTS:
        return {"warps": warps}
    words = [[LAYOUTS[step](r, c) for c in range(WARP_SIZE)] for r in range(WARP_SIZE)]
    return {
        "warps": warps,
        "words": words,
        "write": wavefronts([4 * word for word in words[0]], 4, "store"),
        "read": wavefronts([4 * row[0] for row in words], 4),
    }


class TurnedTile(Widget):
    """Offers the given steps of the transpose, and starts with the second."""

    def __init__(self, *steps: str) -> None:
        if len(set(steps)) < 2 or not set(steps) <= set(STEPS):
            raise ValueError(f"Choose two or more of {', '.join(STEPS)}; got {steps}.")
        super().__init__(
            data={"order": list(steps), "steps": {step: _describe(step) for step in steps}},
            settings={"step": steps[1], "row": 3, "column": 13},
        )
