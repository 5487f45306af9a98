"""Where and when each block of one real launch ran."""

from warpup.measure.recordings import Row
from warpup.notebook.widgets.base import Widget


def seats(sm: list[int], start: list[int], end: list[int]) -> list[int]:
    """For each block, a place on its SM that no other block has at the same time."""
    free_at: dict[int, list[int]] = {}
    taken = [0] * len(sm)
    for block in sorted(range(len(sm)), key=start.__getitem__):
        places = free_at.setdefault(sm[block], [])
        middle = (start[block] + end[block]) / 2  # the clock is too coarse to compare the ends
        taken[block] = next((i for i, time in enumerate(places) if time <= middle), len(places))
        places[taken[block] : taken[block] + 1] = [end[block]]
    return taken


class BlockPlacement(Widget):
    """`row` is the part "placement" of the experiment `machine`."""

    def __init__(self, row: Row, source: str) -> None:
        sm, start, end = row["sm"], row["start_ns"], row["end_ns"]
        data = {"sm": sm, "start": start, "end": end, "seat": seats(sm, start, end)}
        super().__init__(data=data | {"source": source}, settings={"first": 0})
