"""The tours that "Softmax" gives of its widgets, and the inputs that they trace in a browser."""

import re

import pytest
from touring import (
    assert_results_fit_a_phone,
    numbers,
    positions,
    said,
    slide,
    slide_to_end,
    widget_on,
)

from warpup.lessons.softmax.widgets.reduction import METHODS, VALUES, Reduction

CHAPTER = "chapters/machine/softmax"
PAGE = f"{CHAPTER}.html"


def wires(widget, selector="line"):
    return numbers(widget, selector, "x1", "y1", "x2", "y2")


def test_the_tour_of_the_tree(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "reduction")
    says(CHAPTER, "Go back to round 0, and step forward, following thread 0.")
    pattern = r"Thread 0 has \d+, the sum of (\d+) of the 16"
    rounds = [said(widget) for _ in positions(widget, "round")]
    says(CHAPTER, "Its value stands for 2, 4, 8 and then all 16 of the inputs")
    assert [int(re.match(pattern, text)[1]) for text in rounds] == [1, 2, 4, 8, 16, 16]
    says(CHAPTER, "in the last round everyone reads it")
    assert widget.locator("svg text").all_text_contents()[-16:] == [str(sum(VALUES))] * 16
    says(CHAPTER, "so a barrier comes before each")
    assert widget.locator("line.wu-dashed").count() == len(rounds) - 1

    says(CHAPTER, "Switch to **max**: the numbers change, and the wiring does not.")
    before = wires(widget)
    choose(widget, op="max")
    assert widget.locator("svg text").all_text_contents()[-16:] == [str(max(VALUES))] * 16
    assert wires(widget) == before


def test_the_tour_of_the_shuffles(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "reduction", 1)
    whole = f"has {sum(VALUES)}, the sum of 16 of the 16 values. This round has 16 threads at work"

    says(CHAPTER, "so needs four rounds. Go to the last, and follow different threads.")
    slide(widget, "round", 4)
    trees = []
    for thread in positions(widget, "thread"):
        assert said(widget) == f"Thread {thread} {whole}, and getting here took 0 barriers."
        trees.append(frozenset(wires(widget, "line.wu-k")))
    says(CHAPTER, "Each is the root of its own tree, and the sixteen trees share their branches.")
    assert len(set(trees)) == 16
    assert len(frozenset.union(*trees)) < sum(map(len, trees))

    says(CHAPTER, "After a single barrier, each warp picks up all those results")
    says(CHAPTER, "Choose **four warps** above, and go to its last round to see it")
    choose(widget, method="warps")
    slide_to_end(widget, "round")
    assert "in warps of 4 lanes" in widget.inner_text()
    assert said(widget).endswith(f"{whole}, and getting here took 1 barrier.")


@pytest.mark.parametrize("method", METHODS)
def test_the_marked_inputs_add_up_to_the_followed_value(open_page, method):
    widget = widget_on(open_page(PAGE), "reduction")
    widget.locator(f'input[value="{method}"]').check()
    boxes = widget.locator("svg rect")
    for number, row in enumerate(Reduction().data["methods"][method]["values"]["sum"]):
        for thread in (0, 5, 15):
            boxes.nth(16 * number + thread).click()
            marks = boxes.evaluate_all("all => all.slice(0, 16).map(b => b.matches('.wu-k'))")
            assert sum(v for v, marked in zip(VALUES, marks, strict=True) if marked) == row[thread]
            said = f"Thread {thread} has {row[thread]}, the sum of {sum(marks)} of the 16"
            assert said in widget.locator(".wu-say").inner_text()


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "reduction")
