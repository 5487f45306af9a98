"""The prefix cache's hit rate on the Mooncake trace, by pool size, rate and order of the queue."""

import statistics
from collections.abc import Iterator

from warpup.measure import public_traces
from warpup.measure.cost_fit import Fitted, fitted
from warpup.measure.recordings import Row, load
from warpup.measure.replay_reports import metric_text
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


def rows() -> list[Row]:
    return list(trace_rows(public_traces.load("mooncake"), fitted("7B")))


def millions(tokens: int) -> str:
    return f"{tokens / 1e6:.{1 if tokens >= 1e6 else 2}f} million"


def figure(parts: list[str]) -> str:
    """| Key, after `prefix.` | Figure |
    |---|---|
    | `requests`, `prompt`, `ideal_hit_rate`, `pool_tokens`, or a key of `reuse` | Of the trace |
    | `RUN.METRIC` | One of KEPT, for one of RUNS |
    | `RUN.of.ideal` | The hit rate as a share of the optimum |
    """
    recording = load("prefix")
    (trace,) = recording.where(name="trace")
    match parts:
        case [fact]:
            value = trace[fact]
            return millions(value) if fact.endswith("_tokens") else metric_text(fact, value)
        case [run, "of", "ideal"] if run in RUNS:
            return f"{recording.where(run=run)[0]['hit_rate'] / trace['ideal_hit_rate']:.0%}"
        case [run, metric] if run in RUNS:
            return metric_text(metric, recording.where(run=run)[0][metric])
    raise KeyError(".".join(["prefix", *parts]))
