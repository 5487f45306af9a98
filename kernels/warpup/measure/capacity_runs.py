"""How many requests a second each way of batching can serve within a latency target, by replay.

Capacity and its targets are defined as in Sarathi-Serve (Agrawal et al., OSDI 2024). `figure` also
quotes the other recordings behind "Chunked prefill": the step costs, and the measured stall.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import sqrt
from random import Random

from warpup.measure import cost_fit, public_traces
from warpup.measure.recordings import Recording, Row, load, median_ms
from warpup.measure.replay_reports import metric_text
from warpup.measure.reports import ratio_text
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


def prompt_tokens(step: Row) -> int:
    """Of a step of the experiment `stall`. A chunk of one token is a decode."""
    return sum(count * (end - start) for count, start, end in step["chunks"] if end - start > 1)


def longest_gap_ms(stall: Row) -> float:
    """The streams get a token at the end of each step that has decodes."""
    longest = waited = 0.0
    for step in stall["steps"]:
        waited += step["ms"]
        if any(end - start == 1 for _, start, end in step["chunks"]):
            longest, waited = max(longest, waited), 0.0
    return longest


def first_token_ms(stall: Row) -> float:
    """The long prompt starts as soon as it arrives, and is in every step until it is done."""
    return float(sum(step["ms"] for step in stall["steps"] if prompt_tokens(step)))


def figure(parts: list[str]) -> str:
    """| Key, after `capacity.` | Figure |
    |---|---|
    | `target.TARGET` | The limit on P99 time between tokens |
    | `TRACE.TARGET.POLICY.rate`, or one of KEPT | The capacity, or that figure at capacity |
    | `TRACE.TARGET.POLICY.over.OTHER` | The ratio of two capacities |
    | `error.fit.median`, `.worst`, `error.stall...` | The cost model's errors |
    | `stall.whole.gap`, `.first`, `stall.BUDGET...` | The longest gap, and the first token |
    | `prefill.BUDGET.extra` | What chunks add to a lone prefill |
    """
    match parts:
        case ["target", target]:
            return metric_text("tbt_p99_s", load("capacity").rows[0]["targets"][target])
        case [trace, target, policy, "over", other] if trace in TRACES:
            ours, theirs = (capacity(load("capacity"), trace, p, target) for p in (policy, other))
            return ratio_text(ours["rate"] / theirs["rate"])
        case [trace, target, policy, metric] if trace in TRACES:
            return metric_text(metric, capacity(load("capacity"), trace, policy, target)[metric])
        case ["error", "fit" | "stall" as steps, "median" | "worst" as which]:
            error = cost_fit.fitted("7B").error if steps == "fit" else cost_fit.stall_error()
            return f"{getattr(error, which):.{int(which == 'median')}%}"
        case ["stall", budget, "gap" | "first" as which]:
            measure = longest_gap_ms if which == "gap" else first_token_ms
            return f"{measure(_by_budget('stall')[budget]):.0f} ms"
        case ["prefill", budget, "extra"]:
            prefills = _by_budget("prefill")
            return f"{median_ms(prefills[budget]) / median_ms(prefills['whole']) - 1:.0%}"
    raise KeyError(".".join(["capacity", *parts]))


def is_whole(row: Row) -> bool:
    """Whether a row of the experiment `stall` ran its prompt in one step."""
    return bool(row.get("batching") == "prefill-first" or row["token_budget"] >= row["prompt"])


def _by_budget(name: str) -> dict[str, Row]:
    found = load("stall").where(name=name)
    return {"whole" if is_whole(row) else str(row["token_budget"]): row for row in found}
