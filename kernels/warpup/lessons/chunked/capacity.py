"""How many requests a second each way of batching can serve within a latency target, by replay.

Capacity and its targets are defined as in Sarathi-Serve (Agrawal et al., OSDI 2024).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import sqrt
from random import Random

from warpup.measure import cost_fit, public_traces
from warpup.measure.figures import Figure, Figures
from warpup.measure.recordings import Recording, Row
from warpup.measure.replay_reports import metric_figure, metric_figures
from warpup.serving import workloads
from warpup.serving.costs import CostModel
from warpup.serving.policies import named_policy
from warpup.serving.replay import replay
from warpup.serving.traces import Trace

TRACES = {"sharegpt": "ShareGPT", "azure": "Azure"}
CREDIT = (
    "ShareGPT's lengths are from Agrawal et al., OSDI 2024 (Apache-2.0), and Azure's from Patel et "
    "al., ISCA 2024 (CC BY 4.0)."
)
# A short replay flatters a policy, because it ends before an overload has built a queue.
SECONDS, MOST_REQUESTS = 300, 3000
POLICIES = {
    "prefill-first": named_policy("prefill-first"),
    "stall-free-512": named_policy("stall-free", token_budget=512),
    "stall-free-2048": named_policy("stall-free", token_budget=2048),
}
TARGETS = {"strict": 5, "relaxed": 25}  # P99 time between tokens, in steps like the next
REFERENCE_STEP = [(32, 4095, 4096)]
QUEUEING_S = 2.0  # at the median
GROWTH = 1.5  # from one rate of the sweep to the next
HALVINGS = 4  # of the interval in which a target is first missed, which leaves 2.6%
KEPT = ("tbt_p50_s", "tbt_p99_s", "ttft_p50_s", "queueing_p50_s", "batch_size", "preemptions")


def targets(cost: CostModel) -> dict[str, float]:
    """In seconds."""
    return {name: steps * cost.ms(REFERENCE_STEP) / 1000 for name, steps in TARGETS.items()}


def meets(load: Row, target: float) -> bool:
    return bool(load["tbt_p99_s"] <= target and load["queueing_p50_s"] <= QUEUEING_S)


def at_capacity(loads: list[Row], target: float) -> Row:
    """The load with the highest rate below the first that misses the target."""
    missed = min(load["rate"] for load in loads if not meets(load, target))
    return max((load for load in loads if load["rate"] < missed), key=lambda load: load["rate"])


def sweep(serve: Callable[[float], Row], limits: list[float]) -> list[Row]:
    """Raise the rate from one a second until the queue grows, then close in on each capacity."""
    loads = [serve(1.0)]
    while loads[-1]["queueing_p50_s"] <= QUEUEING_S:
        loads.append(serve(GROWTH * loads[-1]["rate"]))
    for target in limits:
        if not meets(loads[0], target):
            raise RuntimeError(f"Even one request a second misses the target of {target:.3f} s.")
        while True:
            low = at_capacity(loads, target)["rate"]
            high = min(load["rate"] for load in loads if load["rate"] > low)
            if high / low < GROWTH ** (1.5 / 2**HALVINGS):
                break
            loads.append(serve(sqrt(low * high)))
    return sorted(loads, key=lambda load: load["rate"])


def _serve(trace: Trace, policy: str, model: cost_fit.Fitted, rate: float) -> Row:
    trace = trace.head(min(round(SECONDS * rate), MOST_REQUESTS))
    summary = replay(trace, POLICIES[policy], model.cost, model.num_blocks, rate=rate).summary()
    return {"rate": rate, **{key: round(summary[key] or 0, 5) for key in KEPT}}


def rows() -> list[Row]:
    model = cost_fit.fitted("7B")
    limits = targets(model.cost)
    found: list[Row] = [{"name": "setup", "modelled": str(model), "targets": limits}]
    for name in TRACES:
        # Without their own times, they are given those of a Poisson process.
        requests = [replace(request, time=0.0) for request in public_traces.load(name).requests]
        Random(0).shuffle(requests)
        trace = Trace(requests[:MOST_REQUESTS])
        lengths = {"prompt": trace.prompt_tokens, "output": trace.output_tokens}
        means = {part: tokens / len(trace.requests) for part, tokens in lengths.items()}
        found.append({"name": "lengths", "trace": name, **means})
        for policy in POLICIES:
            loads = sweep(partial(_serve, trace, policy, model), list(limits.values()))
            found += [{"name": "load", "trace": name, "policy": policy, **one} for one in loads]
    return found


def capacity(recording: Recording, trace: str, policy: str, target: str) -> Row:
    (setup,) = recording.where(name="setup")
    if not (loads := recording.where(name="load", trace=trace, policy=policy)):
        raise KeyError(f"{trace}.{policy}")
    return at_capacity(loads, setup["targets"][target])


def rehearsal() -> object:
    model = cost_fit.fitted("7B")
    loads = [[*_serve(workloads.chat(40), policy, model, 20.0).values()] for policy in POLICIES]
    return loads, str(model), [*targets(model.cost).values()], SECONDS, MOST_REQUESTS, QUEUEING_S


def figures(recording: Recording) -> Figures:
    """`target.TARGET`; and under TRACE.TARGET.POLICY, its `rate` at capacity, and `over.OTHER`."""

    def policies(trace: str, target: str) -> Figures:
        loads = {policy: capacity(recording, trace, policy, target) for policy in POLICIES}
        return {
            policy: {
                **metric_figures(load),
                "over": {p: Figure(load["rate"] / loads[p]["rate"], "times") for p in loads},
            }
            for policy, load in loads.items()
        }

    limits = recording.by_name()["setup"]["targets"]
    return {
        "target": {target: metric_figure("tbt_p99_s", limit) for target, limit in limits.items()},
        **{trace: {target: policies(trace, target) for target in TARGETS} for trace in TRACES},
    }
