"""Times calls that take microseconds, each as a CUDA graph, so that Python is not what is timed."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial

from torch import Tensor

from warpup.measure.card import rehearsing
from warpup.measure.recordings import Row
from warpup.measure.timing import ROUNDS, time_in_turns
from warpup.serving.graphs import Graphs

Calls = Mapping[str, Callable[[], Tensor]]
TOLERANCE = 0.03  # of the largest output: a guard against timing a wrong answer, not a test


def race(ours: Calls, peers: Calls, settings: Row, rounds: int = ROUNDS) -> list[Row]:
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
    graphs, calls = Graphs(), {**ours, **peers}
    replays = {name: partial(graphs.run, name, calls[name]) for name in outputs}
    for name, samples in time_in_turns(replays, rounds).items():
        rows[name]["ms"] = samples
    return list(rows.values())
