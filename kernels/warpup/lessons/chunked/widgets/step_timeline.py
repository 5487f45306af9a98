"""A few requests, step by step, under each way of batching. The engine's own scheduler chooses the
steps, and a cost model gives their times."""

from typing import Any

from warpup.lessons.chunked.cells import ms_text
from warpup.measure.cost_fit import Fitted
from warpup.notebook.widgets.base import Widget
from warpup.serving.policies import named_policy
from warpup.serving.replay import replay
from warpup.serving.scheduler import BATCHING
from warpup.serving.traces import Trace

BUDGETS = (128, 256, 512, 1024, 2048, 4096)
MAX_REQUESTS, MAX_TOKENS = 16, 65_536
LATENCIES = ("ttft_p50_s", "ttft_p99_s", "tbt_p50_s", "tbt_p99_s")


def _ms(seconds: float) -> float:
    """A place on the axis of time. Figures for the reader are rounded once, by `ms_text`."""
    return round(1000 * seconds, 2)


def _run(trace: Trace, model: Fitted, batching: str, budget: int) -> dict[str, Any]:
    policy = named_policy(batching, token_budget=budget)
    result = replay(trace, policy, model.cost, model.num_blocks, log=True)
    summary = result.summary()
    return {
        "steps": [(_ms(step.start), _ms(step.end), step.chunks) for step in result.steps],
        "latencies": [ms_text(summary[key]) for key in LATENCIES],
        "longest": ms_text(max(result.gaps, default=0)),
    }


class StepTimeline(Widget):
    def __init__(self, trace: Trace, model: Fitted) -> None:
        tokens = trace.prompt_tokens + trace.output_tokens
        if not 1 <= len(trace.requests) <= MAX_REQUESTS or tokens > MAX_TOKENS:
            raise ValueError(
                f"The figure has room for 1 to {MAX_REQUESTS} requests and {MAX_TOKENS:,} tokens; "
                f"got {len(trace.requests):,} and {tokens:,}. Try trace.head(6)."
            )
        runs = {
            f"{batching} {budget}": _run(trace, model, batching, budget)
            for batching in BATCHING
            for budget in BUDGETS
        }
        super().__init__(
            data={
                "policies": BATCHING,
                "budgets": BUDGETS,
                "requests": [(_ms(one.time), one.prompt) for one in trace.requests],
                "runs": runs,
                "label": str(model),
            },
            settings={"policy": "prefill-first", "budget": 512},
        )
