"""Which tiles the last teaching kernel visits, and what that costs. Mirrored in JavaScript."""

import heapq
from typing import NamedTuple

from warpup.hardware.rounding import ceil_div


class Visit(NamedTuple):
    """One program's tiles of keys, by index: masked, then unmasked, then masked again."""

    begin: int
    inner_begin: int
    inner_end: int
    end: int


def visits(length: int, m: int, n: int, *, causal: bool, window: int | None = None) -> list[Visit]:
    """For each tile of `m` queries, from the first, with `n` keys to a tile."""
    result = []
    for first_row in range(0, length, m):
        begin = inner_begin = 0
        inner_end, end = length // n, ceil_div(length, n)
        if causal:
            inner_end, end = (first_row + 1) // n, ceil_div(min(first_row + m, length), n)
        if window is not None:
            begin = max(first_row - window + 1, 0) // n
            inner_begin = min(ceil_div(max(first_row + m - window, 0), n), inner_end)
        result.append(Visit(begin, inner_begin, inner_end, end))
    return result


def requested_bytes(schedule: list[Visit], length: int, n: int, row_bytes: int) -> int:
    """For one head: Q and O once, and a row of K and of V for every key that a program visits."""
    keys = sum(min(visit.end * n, length) - visit.begin * n for visit in schedule)
    return 2 * (length + keys) * row_bytes


def placements(durations: list[int], slots: int) -> list[tuple[int, int, int]]:
    """(slot, start, duration) of each program, when each in turn takes the first free slot."""
    free = [(0, slot) for slot in range(slots)]
    result = []
    for duration in durations:
        start, slot = free[0]
        heapq.heapreplace(free, (start + duration, slot))
        result.append((slot, start, duration))
    return result
