"""The displays of "RadixAttention"."""

from collections.abc import Iterator, Mapping
from typing import Any

from warpup.measure import recordings
from warpup.measure.cost_fit import fitted
from warpup.measure.replay_reports import metric_text
from warpup.notebook.html import Output, table
from warpup.serving.replay_result import Result
from warpup.serving.traces import Trace


def _lines(node: Any, indent: str) -> Iterator[str]:
    children = list(node.children.values())
    for child in children:
        branch, below = ("└─", "   ") if child is children[-1] else ("├─", "│  ")
        users = f"  users: {child.users}" if child.users else ""
        yield f"{indent}{branch} {' '.join(map(str, child.tokens))}  {child.blocks}{users}"
        yield from _lines(child, indent + below)


def show(root: Any) -> None:
    """Print a tree, the reader's or the package's: each edge's tokens, blocks and users."""
    print("\n".join(["root", *_lines(root, "")]))


def _hit_rate(hit_rate: float, optimum: float) -> str:
    return f"{hit_rate:.1%} ({hit_rate / optimum:.0%})"


def hit_rates(results: Mapping[str, Mapping[str, Result]]) -> Output:
    """A row for each workload, and a column for each order of the queue."""
    rows = []
    for name, by_order in results.items():
        outcomes = next(iter(by_order.values())).outcomes
        optimum = Trace([outcome.arrival for outcome in outcomes]).ideal_hit_rate() or 1
        found = [result.summary()["hit_rate"] or 0 for result in by_order.values()]
        rows.append([name, f"{optimum:.1%}", *(_hit_rate(one, optimum) for one in found)])
    return table(
        ["workload", "optimum", *next(iter(results.values()))],
        rows,
        "Hit rates, and in brackets their share of the optimum.",
        str(fitted("7B")),
    )


def mooncake() -> Output:
    """The recording `prefix`."""
    recording = recordings.load("prefix")
    (trace,) = recording.where(name="trace")
    optimum = trace["ideal_hit_rate"]
    rows = [
        (
            f"{run['pool_tokens'] // trace['pool_tokens']}×",
            f"{run['rate']:.1f}",
            run["window"],
            _hit_rate(run["hit_rate"], optimum),
            metric_text("queueing_p50_s", run["queueing_p50_s"]),
        )
        for run in recording.where(name="replay")
    ]
    return table(
        ["pool", "requests a second", "window", "hit rate", "median wait"],
        rows,
        f"In brackets is the share of the optimum, {optimum:.1%}. A pool of 1× is one card's, and "
        "a window of 1 is the order of arrival. The patience is four times the window. The trace "
        "is Mooncake's (Qin et al., FAST 2025; Apache-2.0).",
        f"{trace['modelled']} {recording.provenance(replayed=True)}",
    )
