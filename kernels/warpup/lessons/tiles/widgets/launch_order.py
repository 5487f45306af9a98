"""Causal programs of unequal length landing on a few SMs, in two orders. A model, not a timing."""

from warpup.lessons.tiles.schedule import placements
from warpup.notebook.widgets.base import Widget

PROGRAMS_PER_HEAD = 16
HEADS = (1, 2, 4, 16)
SLOTS = (4, 8, 12)


class LaunchOrder(Widget):
    def __init__(self) -> None:
        rising = list(range(1, PROGRAMS_PER_HEAD + 1))
        orders = {"shortest first": rising, "longest first": rising[::-1]}
        plans = {
            f"{order} {heads} {slots}": placements(lengths * heads, slots)
            for order, lengths in orders.items()
            for heads in HEADS
            for slots in SLOTS
        }
        super().__init__(
            data={"orders": list(orders), "heads": HEADS, "slots": SLOTS, "plans": plans},
            settings={"order": "shortest first", "heads": 1, "slots": 8},
        )
