"""Models of the last Hopper kernel in time: within an SM, and across them. Neither is a timing."""

import heapq
from typing import NamedTuple

from warpup.hardware.cards import ARCHITECTURES
from warpup.hardware.rounding import ceil_div

SMS = ARCHITECTURES["sm_90"].sms
BLOCK_N = 128
SOFTMAX = 64 * BLOCK_N // 16  # cycles: an SM takes 16 exponentials in each
COPY, GAP = 800, 300  # assumed: cycles for a tile to arrive, and lost in waits after each softmax


class Span(NamedTuple):
    lane: int  # a consumer, or -1 - slot for a copy
    kind: str  # "K", "V", "QK", "PV" or "softmax"
    tile: int
    start: int
    end: int


def timeline(head_size: int, consumers: int, stages: int, tiles: int) -> list[Span]:
    """The tensor cores serve one consumer at a time, in turn, and so do the exponential units."""
    product = 2 * 64 * BLOCK_N * head_size // 4096  # an SM does 4,096 FLOPs in a cycle
    slots, spans = 2 * stages, []
    released: dict[int, int] = {}
    ready, tensor_free, softmax_free = [0] * consumers, 0, 0
    for tile in range(tiles):
        needed = [("QK", 2 * tile), ("PV", 2 * tile - 1)][: 1 + (tile > 0)]
        for _, n in needed:
            asked = released.get(n - slots, 0)
            spans.append(Span(-1 - n % slots, "KV"[n % 2], n // 2, asked, asked + COPY))
        arrived = max(span.end for span in spans[-len(needed) :])
        for consumer in range(consumers):
            tensor_free = max(tensor_free, arrived, ready[consumer])
            for kind, n in needed:
                spans.append(Span(consumer, kind, n // 2, tensor_free, tensor_free + product))
                released[n] = tensor_free = tensor_free + product
            softmax_free = max(softmax_free, tensor_free) + SOFTMAX
            spans.append(Span(consumer, "softmax", tile, softmax_free - SOFTMAX, softmax_free))
            ready[consumer] = softmax_free + GAP
    return spans


def tensor_share(head_size: int, consumers: int, stages: int) -> float:
    """The share of the time for which the tensor cores work, once the loop has settled."""
    spans = timeline(head_size, consumers, stages, 49)
    begin, end = (next(s.start for s in spans if s[:3] == (0, "QK", t)) for t in (24, 48))
    products = (s for s in spans if s.kind in ("QK", "PV") and begin <= s.start < end)
    return sum(span.end - span.start for span in products) / (end - begin)


def key_tiles(length: int, block_m: int, *, causal: bool) -> list[int]:
    """How many each tile of queries visits, from the last tile to the first."""
    ends = range(length, 0, -block_m)
    return [ceil_div(end if causal else length, BLOCK_N) for end in ends]


class Spread(NamedTuple):
    finish: list[int]  # each SM's, counted in tiles of keys
    heads: int  # how many are typically being read at once


def spread(heads: int, costs: list[int], section: int, *, dynamic: bool) -> Spread:
    """`work_at`'s order. A tile of queries costs its tiles of keys, plus one for its ends."""
    order = [
        (head, cost + 1)
        for first in range(0, heads, section)
        for cost in costs
        for head in range(first, min(first + section, heads))
    ]
    finish, free, runs = [0] * SMS, [(0, sm) for sm in range(SMS)], []
    for position, (head, cost) in enumerate(order):
        sm = heapq.heappop(free)[1] if dynamic else position % SMS
        runs.append((head, finish[sm], finish[sm] + cost))
        finish[sm] += cost
        heapq.heappush(free, (finish[sm], sm))
    moments = range(0, min(finish), max(min(finish) // 50, 1))
    active = sorted(len({h for h, start, end in runs if start <= now < end}) for now in moments)
    return Spread(finish, active[len(active) // 2])
