"""The replays behind "PagedAttention", and what its prose says of their recording."""

import pytest

from warpup.lessons.catalogue import figure
from warpup.lessons.paged import cells as paging
from warpup.lessons.paged.experiments import (
    PAPER_LENGTH,
    REQUESTS,
    WIDTHS,
    load_rows,
    sharing_rows,
    short_chats,
)
from warpup.measure.cost_fit import Error, Fitted
from warpup.measure.recordings import load
from warpup.serving.costs import CostModel
from warpup.serving.traces import Arrival, Trace

EVEN_STEPS = Fitted(CostModel(step=1.0), 8, Error(0.0, 0.0), "nothing")


def test_short_chats_have_the_papers_means_and_limit():
    trace = short_chats(REQUESTS)
    assert trace.prompt_tokens / REQUESTS == pytest.approx(161, rel=0.07)
    assert trace.output_tokens / REQUESTS == pytest.approx(338, rel=0.07)
    assert max(one.prompt + one.output for one in trace.requests) == PAPER_LENGTH


def test_the_mean_stops_when_the_last_request_starts():
    """Each reserves all 128 slots, so the second starts after the first has had 50 steps."""
    trace = Trace([Arrival(0.0, 30, 50), Arrival(0.0, 20, 100)])
    rows = {row.get("policy"): row for row in load_rows("two", trace, EVEN_STEPS, 8)}
    assert rows["exact"]["batch_size"] == pytest.approx(1)
    assert rows["exact"]["pool_holding"] == pytest.approx((sum(range(30, 80)) + 20) / 51 / 128)
    assert (rows[None]["prompt"], rows[None]["output"]) == (25, 75)


def test_samples_save_the_prompts_whole_blocks():
    """A block is shared at the first step, and then one of each sequence's two."""
    rows = sharing_rows("one", Trace([Arrival(0.0, 16, 17)]))
    saved = {row["width"]: row["saved"] for row in rows if row["search"] == "samples"}
    assert saved == pytest.approx({n: 17 / 33 * (1 - 1 / n) for n in WIDTHS})


@pytest.mark.parametrize("trace", paging.TRACES)
def test_the_recording_ranks_the_policies_as_the_paper_does(trace):
    rows = load("paging").where(name="load", trace=trace)
    assert [row["policy"] for row in rows] == list(paging.PAPER_HOLDING)
    assert all(row["completed"] == REQUESTS for row in rows)
    shares = [row["pool_holding"] for row in rows]
    assert shares == sorted(shares)


def test_figures_come_from_their_own_rows():
    recording = load("paging")
    most, *_, paged = recording.where(name="load", trace="short")
    assert figure("paging.short.max.pool_holding") == f"{most['pool_holding']:.1%}"
    ratio = paged["batch_size"] / most["batch_size"]
    assert float(figure("paging.short.paged.over.max.batch_size")) == pytest.approx(ratio, abs=0.05)
    assert figure("paging.short.num_blocks") == "981"


def test_modelled_results_say_so():
    for output in (paging.utilisation(), paging.rate_sweep(), paging.recovery(2048)):
        assert "Modelled, not measured" in output.text
