"""A trace: when each request arrives, how long it is, and which of its tokens others have too."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

SLOWEST, FASTEST = 0.001, 1e9  # requests a second


@dataclass(frozen=True, slots=True)
class Arrival:
    time: float  # seconds
    prompt: int  # tokens
    output: int
    # Its tokens from the first on, as (name, length). Requests share a prefix as far as their
    # names agree. Parts may go on into the output, and whatever they leave is the request's own.
    parts: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Source:
    """How a trace was read from its file."""

    columns: dict[str, dict[str, str]]  # the name and unit of its time, prompt, output and prefix
    unread_columns: list[str]
    empty_rows: int  # left out for having no prompt tokens, or no output tokens
    total_rows: int  # left out as totals


@dataclass(frozen=True)
class Trace:
    requests: list[Arrival]  # in the order of arrival
    source: Source | None = field(default=None, compare=False)  # only from `read_trace`

    @classmethod
    def of(cls, requests: Iterable[Arrival]) -> "Trace":
        """The requests in order, with the first at time 0."""
        ordered = sorted(requests, key=lambda request: request.time)
        return cls([replace(request, time=request.time - ordered[0].time) for request in ordered])

    @property
    def prompt_tokens(self) -> int:
        return sum(request.prompt for request in self.requests)

    @property
    def output_tokens(self) -> int:
        return sum(request.output for request in self.requests)

    @property
    def rate(self) -> float | None:
        """Requests a second, or None if they all arrive at once."""
        span = self.requests[-1].time - self.requests[0].time
        return (len(self.requests) - 1) / span if span else None

    def head(self, count: int) -> "Trace":
        return Trace(self.requests[:count])

    def at_rate(self, rate: float, seed: int = 0) -> "Trace":
        """Stretch the trace's own times. If it has none, draw those of a Poisson process."""
        if not SLOWEST <= rate <= FASTEST:
            raise ValueError(
                f"The rate must be from {SLOWEST} to {FASTEST:,.0f} requests a second; got {rate}."
            )
        if own := self.rate:
            times = [request.time * own / rate for request in self.requests]
        else:
            gaps = np.random.default_rng(seed).exponential(1 / rate, len(self.requests))
            times = gaps.cumsum().tolist()
        return Trace.of(replace(r, time=time) for r, time in zip(self.requests, times, strict=True))

    def ideal_hit_rate(self) -> float | None:
        """The share of prompt tokens that an earlier request had: what a cache with no limit and
        blocks of one token would find. None if the trace names no prefixes."""
        if not any(request.parts for request in self.requests):
            return None
        tree: dict[tuple[int, int], tuple[int, int]] = {}  # (parent, name): (node, longest seen)
        hits = 0
        for request in self.requests:
            node, found = 0, 0
            for name, length in request.parts:
                child, seen = tree.get((node, name), (len(tree) + 1, 0))
                tree[node, name] = child, max(seen, length)
                node, found = child, found + min(seen, length)
            hits += min(found, request.prompt)
        return hits / self.prompt_tokens
