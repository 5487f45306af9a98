"""The prefix cache's hit rate on the Mooncake trace, by pool size, rate and order of the queue."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from warpup.measure import public_traces
from warpup.measure.cost_fit import Fitted, fitted
from warpup.measure.experiments import Experiment
from warpup.measure.figures import Figure, Figures
from warpup.measure.recordings import Recording, Row
from warpup.measure.replay_reports import metric_figures
from warpup.serving import workloads
from warpup.serving.policies import named_policy
from warpup.serving.replay import BLOCK_SIZE, replay
from warpup.serving.traces import Trace

# The pool, as a multiple of one card's; requests a second, or None for the trace's own; the window.
RUNS = {
    "calm-arrival": (1, 1.0, 1),
    "calm": (1, 1.0, 64),
    "arrival": (1, None, 1),
    "busy": (1, None, 64),
    "wide": (1, None, 512),
    "larger": (8, None, 64),
    "largest": (64, None, 64),
}
PATIENCE = 4  # windows, as in the engine
KEPT = ("hit_rate", "queueing_p50_s", "duration_s", "refused")


def reuse(trace: Trace) -> Row:
    """How far back a named part of a prompt was last seen: the median over the parts that recur,
    in requests and in new tokens. A name must stand for a whole prefix, as Mooncake's do."""
    last: dict[int, tuple[int, int]] = {}
    gaps, distinct = [], 0
    for index, request in enumerate(trace.requests):
        for name, length in request.parts:
            if name in last:
                gaps.append((index - last[name][0], distinct - last[name][1]))
            else:
                distinct += length
            last[name] = index, distinct
    requests, tokens = map(statistics.median_low, zip(*gaps, strict=True))
    return {"distinct_tokens": distinct, "gap_requests": requests, "gap_tokens": tokens}


def trace_rows(trace: Trace, model: Fitted) -> Iterator[Row]:
    yield {
        "name": "trace",
        "modelled": str(model),
        "requests": len(trace.requests),
        "prompt": round(trace.prompt_tokens / len(trace.requests)),
        "ideal_hit_rate": trace.ideal_hit_rate(),
        "pool_tokens": model.num_blocks * BLOCK_SIZE,
        **reuse(trace),
    }
    for run, (pools, rate, window) in RUNS.items():
        policy = named_policy("stall-free", window=window, patience=PATIENCE * window)
        result = replay(trace, policy, model.cost, pools * model.num_blocks, rate=rate)
        summary = result.summary()
        yield {
            "name": "replay",
            "run": run,
            "pool_tokens": result.slots,
            "rate": rate or trace.rate,
            "window": window,
            **{key: summary[key] for key in KEPT},
        }


def _rows() -> list[Row]:
    return list(trace_rows(public_traces.load("mooncake"), fitted("7B")))


def _rehearsal() -> object:
    model = replace(fitted("7B"), num_blocks=400)
    return [[*row.values()] for row in trace_rows(workloads.multi_turn(10), model)]


def _figures(recording: Recording) -> Figures:
    (trace,) = recording.where(name="trace")
    tokens = {key: n / 1e6 for key, n in trace.items() if key.endswith("_tokens")}
    runs = {
        run["run"]: {
            **metric_figures(run),
            "of_ideal": Figure(run["hit_rate"] / trace["ideal_hit_rate"], "%"),
        }
        for run in recording.where(name="replay")
    }
    millions = {key: Figure(n, "million", 1 if n >= 1 else 2) for key, n in tokens.items()}
    return {**metric_figures(trace), **millions, **runs}


EXPERIMENTS = [Experiment("prefix", _rows, needs="traces", rehearsal=_rehearsal, figures=_figures)]
