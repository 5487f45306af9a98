"""The counts that the radix tree's widget draws and states, against the scheduler's."""

import pytest

from warpup.lessons.radix.widgets.radix_tree import WINDOWS, WORKLOADS, frames


@pytest.mark.parametrize("order", WINDOWS)
@pytest.mark.parametrize("workload", ["chats", "few-shot"])
def test_every_step_shows_what_the_scheduler_did(open_page, workload, order):
    page = open_page("chapters/serving/radix.html")
    widget = page.locator('[data-widget="radix_tree"]').first
    for value in (workload, order, 11):
        widget.locator(f'input[type="radio"][value="{value}"]').check()
    run = frames(WORKLOADS[workload], 11, WINDOWS[order])
    for step, frame in enumerate(run):
        widget.locator('[type="range"]').fill(str(step))
        assert widget.locator('[data-state="reused"]').count() == frame["cached"]
        kept = widget.locator('[data-state]:not([data-state="evicted"])')
        assert kept.count() == 11 - frame["free"]
        said = " ".join(widget.locator(".wu-say").all_inner_texts())
        assert said.startswith(f"Request {frame['request'] + 1} reused {frame['cached']} token")
        assert f"finds {sum(one['cached'] for one in run)} of its" in said
