"""The tour that "A server" gives of its widget, and what its cells print, in a browser."""

import re

import pytest
from touring import assert_results_fit_a_phone, numbers, said, slide, widget_on

from warpup.lessons.server import latencies
from warpup.measure import recordings
from warpup.measure.load import Limits

CHAPTER = "chapters/serving/server"
PAGE = f"{CHAPTER}.html"
TTFT, TPOT, SHARE, GOODPUT = range(4)  # the panels


def heights(widget, panel, colour="wu-q"):
    """Of a curve's dots, above the panel's lowest rule."""
    picture = widget.locator("svg").nth(panel)
    floor = max(y for (y,) in numbers(picture, "line.wu-axis", "y1"))
    return [floor - y for (y,) in numbers(picture, f"circle.{colour}", "cy")]


def test_the_tour_of_the_loads(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "load_curves")
    assert "up to 100 requests a second." in said(widget)
    says(CHAPTER, "Past its peak, goodput does not level off, but collapses")
    measured = heights(widget, GOODPUT)
    assert measured[-1] < max(measured) / 4

    says(CHAPTER, "Tighten the **limit on TTFT** to 5 ms, and the server fails at every rate")
    says(CHAPTER, "the replay sees no difficulty up to 180 a second")
    slide(widget, "ttft", "5 ms")
    assert "limits at no rate that we tried." in said(widget)
    assert said(widget).endswith("they are up to 180 requests a second.")

    says(CHAPTER, "Loosen it to 2 s, set the **limit on TPOT** to 20 ms, and every rate passes")
    slide(widget, "ttft", "2 s")
    slide(widget, "tpot", "20 ms")
    assert "limits at every rate that we tried." in said(widget)

    medians = [heights(widget, panel) for panel in (TTFT, TPOT)]
    choose(widget, percentile="p99")
    for panel, median in zip((TTFT, TPOT), medians, strict=True):
        assert all(a > b for a, b in zip(heights(widget, panel), median, strict=True))


def test_the_goodput_that_is_drawn_is_that_of_the_readers_limits(open_page):
    widget = widget_on(open_page(PAGE), "load_curves")
    slide(widget, "ttft", "500 ms")
    slide(widget, "tpot", "15 ms")
    loads = latencies.loads(recordings.load("serve"))
    wanted = [one.summaries(Limits(0.5, 0.015))[0]["goodput"] for one in loads]
    drawn = heights(widget, GOODPUT)
    assert [y / drawn[0] * wanted[0] for y in drawn] == pytest.approx(wanted, rel=0.01)


def test_a_client_that_leaves_is_aborted_and_the_pool_is_whole(open_page):
    text = open_page(PAGE).inner_text("article")
    assert int(re.search(r"abort after (\d+) tokens", text)[1]) < 500
    assert "512 of 512 blocks are free" in text


def test_on_a_phone_the_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "load_curves")
