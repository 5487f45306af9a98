"""The replays behind "RadixAttention": on a small generated trace, and as recorded."""

import pytest

from warpup.lessons.catalogue import figure
from warpup.lessons.radix import cells as prefixes
from warpup.lessons.radix.experiments import RUNS, reuse, trace_rows
from warpup.measure import recordings
from warpup.measure.cost_fit import Error, Fitted
from warpup.serving import workloads
from warpup.serving.costs import CostModel
from warpup.serving.traces import Arrival, Trace


def test_reuse_counts_requests_and_new_tokens_since_the_last_use():
    trace = Trace([Arrival(0, 10, 1, ((name, 10),)) for name in (0, 1, 2, 0, 1, 1)])
    assert reuse(trace) == {"distinct_tokens": 30, "gap_requests": 3, "gap_tokens": 10}


def test_order_helps_only_under_load_and_memory_helps_up_to_the_optimum():
    trace = workloads.few_shot(200, examples=320, question=(16, 24), output=(2, 3)).at_rate(1e6)
    model = Fitted(CostModel(step=0.01), 60, Error(0, 0), "a test")
    head, *runs = trace_rows(trace, model)
    hits = {row["run"]: row["hit_rate"] for row in runs}
    assert head["modelled"] == str(model)
    assert hits["calm-arrival"] == hits["calm"]
    assert hits["arrival"] < hits["busy"] < hits["wide"] <= head["ideal_hit_rate"]
    assert hits["busy"] < hits["largest"] <= head["ideal_hit_rate"]


def test_the_recording_bears_out_the_chapter(says):
    page = "chapters/serving/radix"
    runs = recordings.load("prefix").where(name="replay")
    hits = {row["run"]: row["hit_rate"] for row in runs}
    assert list(hits) == list(RUNS)
    assert not any(row["refused"] for row in runs)
    says(page, "the queue is short, and the order hardly matters")
    assert hits["calm"] == pytest.approx(hits["calm-arrival"], abs=0.005)
    says(page, "A window of 512 can see the next turn coming")
    assert hits["arrival"] < hits["busy"] < hits["wide"] / 2
    says(page, "about half of the optimum as we predicted")
    assert hits["larger"] == pytest.approx(0.374 / 2, rel=0.2)
    assert hits["busy"] < hits["larger"] < hits["largest"]
    assert figure("prefix.ideal_hit_rate") == "37.4%"
    assert figure("prefix.requests") == "12,031"
    shown = prefixes.mooncake().text
    assert f"{figure('prefix.busy.hit_rate')} ({figure('prefix.busy.of_ideal')})" in shown
    assert "Modelled" in shown
