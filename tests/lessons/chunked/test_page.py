"""What the widgets of "Chunked prefill" work out in the browser, against Python's values."""

import json

import pytest

from warpup.lessons.catalogue import figure

PAGE = "chapters/serving/chunked.html"


@pytest.mark.parametrize("policy", ["static", "continuous", "prefill-first", "stall-free"])
def test_only_prefill_first_leaves_a_stream_out(open_page, policy):
    widget = open_page(PAGE).locator('[data-widget="step_timeline"]')
    widget.locator(f'input[value="{policy}"]').check()
    assert bool(widget.locator("rect.wu-bad").count()) == (policy == "prefill-first")
    steps = json.loads(widget.locator("script").text_content())["data"]["runs"][f"{policy} 512"]
    boxes = sum(len(chunks) + 1 for _, _, chunks in steps["steps"])
    assert widget.locator("rect.wu-q, rect.wu-s").count() == boxes


@pytest.mark.parametrize("trace", ["sharegpt", "azure"])
@pytest.mark.parametrize("target", ["strict", "relaxed"])
def test_the_capacities_are_those_that_the_prose_quotes(open_page, trace, target):
    widget = open_page(PAGE).locator('[data-widget="capacity_curves"]')
    for value in (trace, target):
        widget.locator(f'input[value="{value}"]').check()
    legend = widget.locator(".wu-legend").inner_text()
    for policy, name in [("prefill-first", "prefill-first"), ("stall-free-512", "stall-free, 512")]:
        assert f"{name}: {figure(f'capacity.{trace}.{target}.{policy}.rate')} a second" in legend
