"""Times calls that take microseconds, each as a CUDA graph, so that Python is not what is timed."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial

from torch import Tensor

from warpup.engine.graphs import Graphs
from warpup.measure.card import rehearsing
from warpup.measure.recordings import Row
from warpup.measure.timing import ROUNDS, time_in_turns

Calls = Mapping[str, Callable[[], Tensor]]
TOLERANCE = 0.03  # of the largest output: a guard against timing a wrong answer, not a test


def time_as_graphs(
    calls: Mapping[str, Callable[[], object]], rounds: int = ROUNDS
) -> dict[str, list[float]]:
    graphs = Graphs()
    return time_in_turns(
        {key: partial(graphs.run, key, call) for key, call in calls.items()}, rounds
    )


def race(ours: Calls, peers: Calls, settings: Row) -> list[Row]:
    """A row for each call. All must compute the same; a peer that refuses the shape is skipped."""
    rows = {name: {"name": name, **settings} for name in (*ours, *peers)}
    outputs = {name: call() for name, call in ours.items()}
    if rehearsing():
        return []
    for name, call in peers.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                outputs[name] = call()
        except RuntimeError as error:
            rows[name]["skipped"] = str(error).partition("\n")[0]
    last, wanted = list(outputs.items())[-1]
    for name, output in outputs.items():
        if not (output.flatten() - wanted.flatten()).abs().max() <= TOLERANCE * wanted.abs().max():
            raise RuntimeError(f"`{name}` and `{last}` give different results at {settings}.")
    calls = {name: call for name, call in {**ours, **peers}.items() if name in outputs}
    for name, samples in time_as_graphs(calls).items():
        rows[name]["ms"] = samples
    return list(rows.values())
