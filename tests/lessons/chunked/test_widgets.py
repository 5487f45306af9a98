"""The data behind the figures of "Chunked prefill"."""

import pytest

from warpup.lessons.catalogue import figure
from warpup.lessons.chunked import cells as batching
from warpup.lessons.chunked.widgets.capacity_curves import CapacityCurves
from warpup.lessons.chunked.widgets.step_timeline import BUDGETS, StepTimeline
from warpup.measure import recordings
from warpup.measure.cost_fit import Error, Fitted
from warpup.serving import workloads
from warpup.serving.costs import CostModel
from warpup.serving.traces import Arrival, Trace

MODEL = Fitted(CostModel(step=5, token=0.02), 1024, Error(0, 0), "made-up steps")
TRACE = Trace([Arrival(0, 50, 40), Arrival(0.02, 3000, 4)])
LONGEST = dict(zip(BUDGETS, ["7.56", "10.1", "15.2", "25", "46", "65"], strict=True))  # a full step


def test_only_stall_free_steps_keep_to_the_budget():
    runs = StepTimeline(TRACE, MODEL).data["runs"]
    for budget in BUDGETS:
        steps = runs[f"stall-free {budget}"]["steps"]
        largest = max(sum(end - start for _, start, end in chunks) for _, _, chunks in steps)
        assert largest == min(budget, 3001)
        assert runs[f"stall-free {budget}"]["longest"] == LONGEST[budget]
        assert runs[f"continuous {budget}"]["longest"] == "65"
        assert runs[f"prefill-first {budget}"]["longest"] == "70"


def test_a_gap_is_rounded_only_once():
    model = Fitted(CostModel(step=119.498), 1024, Error(0, 0), "made-up steps")
    assert StepTimeline(TRACE, model).data["runs"]["continuous 512"]["longest"] == "119"


@pytest.mark.parametrize("trace", [Trace([]), workloads.chat(17), Trace([Arrival(0, 10**6, 1)])])
def test_a_trace_that_cannot_be_drawn_is_refused(trace):
    with pytest.raises(ValueError, match="has room for"):
        StepTimeline(trace, MODEL)


def test_each_capacity_is_within_both_limits_and_a_slightly_higher_rate_is_not():
    data = CapacityCurves().data
    assert "Modelled, not measured" in data["label"]
    for curve in (curve for curves in data["curves"].values() for curve in curves):
        for name, target in data["targets"].items():
            at = curve["loads"].index(curve[name])
            good, bad = curve["loads"][at : at + 2]
            assert good["tbt_p99_s"] <= target
            assert good["queueing_p50_s"] <= 2
            assert bad["tbt_p99_s"] > target or bad["queueing_p50_s"] > 2
            assert bad["rate"] < 1.03 * good["rate"]


def test_the_stall_is_drawn_with_a_box_for_each_recorded_step():
    stall = recordings.load("stall")
    output = batching.stall_steps(stall, "prefill-first", "stall-free")
    assert output.body.count("width:") == sum(len(r["steps"]) for r in stall.where(name="stall"))
    assert "Recorded on" in output.text
    for budget in ("whole", "512"):
        assert f"longest gap {figure(f'stall.{budget}.gap')}." in output.text
    extras = batching.prefill_times(stall).text
    assert all(f"{figure(f'stall.extra.{n}')}\n" in extras for n in (256, 512, 2048))
    with pytest.raises(ValueError, match="measured for"):
        batching.stall_steps(stall, "static")
