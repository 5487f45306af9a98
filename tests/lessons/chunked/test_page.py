"""The tours that "Chunked prefill" gives of its widgets, in a browser.

The times are modelled, and move whenever the engine is timed again, so only ratios are asserted.
"""

import json
import re

import pytest
from touring import assert_results_fit_a_phone, numbers, said, slide, widget_on

from warpup.lessons.catalogue import figure
from warpup.lessons.chunked.capacity import QUEUEING_S, TARGETS, TRACES
from warpup.lessons.chunked.widgets.capacity_curves import BASELINE, NAMES
from warpup.measure import recordings
from warpup.serving.scheduler import BATCHING

CHAPTER = "chapters/serving/chunked"
PAGE = f"{CHAPTER}.html"
SMALL, LARGE = "stall-free-512", "stall-free-2048"


def data_of(widget):
    return json.loads(widget.locator("script").text_content())["data"]


def gap_and_wait(widget):
    return [float(ms.replace(",", "")) for ms in re.findall(r"([\d,.]+) ms", said(widget))]


def test_the_tour_of_the_four_schedulers(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "step_timeline")

    def widest(colour):
        return max((width for (width,) in numbers(widget, f"rect.{colour}", "width")), default=0)

    def spikes():
        """How far each step with prompt tokens rises above the budget, in the lower chart."""
        ((budget,),) = numbers(widget, "line.wu-dashed", "y1")
        ((axis,),) = numbers(widget, "line.wu-axis", "y1")
        boxes = numbers(widget, "rect.wu-s", "y", "height")
        return [budget - y for y, height in boxes if y + height == pytest.approx(axis)]

    says(CHAPTER, "The orange lines under **prefill-first** are the stalls.")
    orange, blue, grey, tall = widest("wu-bad"), widest("wu-q"), widest("wu-grey"), spikes()
    stall, _ = gap_and_wait(widget)
    assert orange > 5 * blue

    says(CHAPTER, "Choose **continuous**, and they turn into wide blue boxes, which take nearly as")
    choose(widget, policy="continuous")
    assert widest("wu-bad") == 0
    assert widest("wu-q") == pytest.approx(orange, rel=0.2)

    says(CHAPTER, "**Static** has neither, but look at the grey lines.")
    choose(widget, policy="static")
    assert (widest("wu-bad"), widest("wu-q") < 2 * blue) == (0, True)
    assert widest("wu-grey") > 2 * grey

    says(CHAPTER, "Then choose **stall-free**, and see the lower chart")
    says(CHAPTER, "the spikes have been cut down to the budget and spread over the steps that")
    choose(widget, policy="stall-free")
    assert max(tall) > max(spikes()) == pytest.approx(0)
    assert len(spikes()) > 2 * len(tall)
    assert gap_and_wait(widget)[0] < stall / 4

    says(CHAPTER, "Raise the **token budget** to 4,096 and the stall is back.")
    slide(widget, "budget", "4,096")
    assert gap_and_wait(widget)[0] == pytest.approx(stall, rel=0.25)

    says(CHAPTER, "Lower it to 128, and the gaps are only a little shorter than at 256")
    says(CHAPTER, "while the first tokens take half as long again")
    slide(widget, "budget", 256)
    gap, wait = gap_and_wait(widget)
    slide(widget, "budget", 128)
    assert 0.65 * gap < gap_and_wait(widget)[0] < gap
    assert gap_and_wait(widget)[1] == pytest.approx(1.5 * wait, rel=0.1)


def test_the_timeline_has_the_steps_and_the_gaps_of_the_cells_above_it(open_page, choose):
    page = open_page(PAGE)
    widget = widget_on(page, "step_timeline")
    printed = re.findall(r"longest gap (\S+ ms); (\d+) steps", page.inner_text("article"))
    for policy, (gap, count) in zip(BATCHING, printed, strict=True):
        choose(widget, policy=policy)
        assert f"between two tokens is {gap}," in said(widget)
        steps = data_of(widget)["runs"][f"{policy} 512"]["steps"]
        assert len(steps) == int(count)
        boxes = sum(len(chunks) + 1 for _, _, chunks in steps)
        assert widget.locator("rect.wu-q, rect.wu-s").count() == boxes


def test_the_purple_boxes_of_the_measured_steps_widen(open_page, says):
    strip = open_page(PAGE).locator(".wu-meter", has_text="A budget of 512")
    widths = strip.locator("i.wu-s").evaluate_all("all => all.map(box => box.offsetWidth)")
    says(CHAPTER, "each of the 32 streams now gets 18 tokens")
    assert len(widths) == 18
    says(CHAPTER, "Look at how the purple boxes widen from left to right. All but the last")
    assert sum(widths[:4]) < sum(widths[6:10]) < sum(widths[13:17])
    assert f"longest gap {figure('stall.512.gap')}" in strip.inner_text()
    assert f"takes {figure('stall.512.first')}." in strip.inner_text()


def test_the_tour_of_the_capacities(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "capacity_curves")
    data = data_of(widget)
    curves = dict(zip(NAMES, data["curves"]["sharegpt"], strict=True))
    strict = data["targets"]["strict"]

    def capacities():
        """As the dots of the first panel show them."""
        panel = widget.locator("svg").first
        (zero,) = numbers(panel, "line.wu-dashed", "x1")[0]
        return dict(zip(NAMES, (x - zero for (x,) in numbers(panel, "circle", "cx")), strict=True))

    def beyond_capacity(policy):
        loads = curves[policy]["loads"]
        return loads[loads.index(curves[policy]["strict"]) + 1]

    says(CHAPTER, "Follow prefill-first in the first panel. At one request a second its P99 is as")
    calm = {policy: curve["loads"][0]["tbt_p99_s"] for policy, curve in curves.items()}
    assert calm[BASELINE] < 1.1 * min(calm.values())
    says(CHAPTER, "Then it climbs, and crosses the strict target")
    assert beyond_capacity(BASELINE)["tbt_p99_s"] > strict
    says(CHAPTER, "The second panel shows that nobody is queueing at that rate.")
    assert curves[BASELINE]["strict"]["queueing_p50_s"] < QUEUEING_S / 100

    says(CHAPTER, "With a budget of 512 the curve rises slowly, and never comes near the target.")
    assert max(load["tbt_p99_s"] for load in curves[SMALL]["loads"]) < 0.7 * strict
    says(CHAPTER, "What stops it is the queue")
    assert beyond_capacity(SMALL)["queueing_p50_s"] > QUEUEING_S
    says(CHAPTER, "A budget of 2,048 is too large for this target, since one full step can break")
    assert beyond_capacity(LARGE)["tbt_p99_s"] > strict
    before = capacities()
    assert max(before, key=before.get) == SMALL

    says(CHAPTER, "Now choose the **relaxed** target. The larger budget takes the lead")
    choose(widget, target="relaxed")
    after = capacities()
    assert max(after, key=after.get) == LARGE
    says(CHAPTER, "but most of the advantage over prefill-first is gone")
    assert after[LARGE] / after[BASELINE] - 1 < (before[SMALL] / before[BASELINE] - 1) / 2

    says(CHAPTER, "Then try **Azure**, whose prompts and answers are about half as long.")
    sharegpt, azure = recordings.load("capacity").where(name="lengths")
    assert all(0.4 < azure[part] / sharegpt[part] < 0.6 for part in ("prompt", "output"))
    choose(widget, trace="azure")
    assert f"({NAMES[LARGE]})" in said(widget)


def test_the_capacities_are_those_that_the_prose_quotes(open_page, choose):
    widget = widget_on(open_page(PAGE), "capacity_curves")
    for trace in TRACES:
        for target, best in zip(TARGETS, (SMALL, LARGE), strict=True):
            choose(widget, trace=trace, target=target)
            key, text = f"capacity.{trace}.{target}", widget.inner_text()
            assert f"{target}, {figure(f'capacity.target.{target}')}" in text
            assert f"is {figure(f'{key}.{best}.over.{BASELINE}')} times" in text
            for policy, name in NAMES.items():
                assert f"{name}: {figure(f'{key}.{policy}.rate')} a second" in text


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "step_timeline", "capacity_curves")
