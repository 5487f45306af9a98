"""The tours of the radix tree's widget, and its counts against the scheduler's."""

import re

import pytest
from touring import assert_results_fit_a_phone, numbers, positions, said, slide, widget_on

from warpup.lessons.radix.widgets.radix_tree import POOLS, WINDOWS, WORKLOADS, frames

CHAPTER = "chapters/serving/radix"
PAGE = f"{CHAPTER}.html"


def tokens(widget, state):
    return "".join(widget.locator(f'[data-state="{state}"] + text').all_text_contents())


def hits(widget):
    """Of the whole queue."""
    return int(re.search(r"finds (\d+) of its", said(widget))[1])


def nodes_in_the_first_row(widget):
    """For each dot, the number of tokens to its left."""
    boxes = numbers(widget, "[data-state]", "x", "y", "height")
    _, top, high = boxes[0]
    dots = [x for x, y in numbers(widget, "circle", "cx", "cy") if y == top + high / 2]
    return {sum(x < dot and y == top for x, y, _ in boxes) for dot in dots}


def test_the_tour_of_the_chats(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "radix_tree")
    says(CHAPTER, "Go back to the start, and step forward.")
    steps = positions(widget, "step")
    next(steps)
    first = tokens(widget, "computed")
    says(CHAPTER, "You will see a node at the end of each prompt, too.")
    assert (first, nodes_in_the_first_row(widget)) == ("SSAaa", {0, 3, 5})

    says(CHAPTER, "Request 2 reuses request 1's reply as well as its prompt.")
    next(steps)
    assert tokens(widget, "reused") == first
    assert 2 not in nodes_in_the_first_row(widget)
    says(CHAPTER, "Request 3 splits the edge after the system prompt.")
    next(steps)
    assert 2 in nodes_in_the_first_row(widget)

    says(CHAPTER, "Request 5 is one block short, and takes it from the end of B's conversation")
    slide(widget, "step", "5 of 9")
    assert tokens(widget, "evicted") == "b"
    says(CHAPTER, "Request 6 is B's, and pays for that.")
    slide(widget, "step", "6 of 9")
    assert (tokens(widget, "reused"), tokens(widget, "computed")) == ("SSBb", "bBbb")

    says(CHAPTER, "However small you make the pool, the system prompt is never evicted.")
    choose(widget, pool=min(POOLS))
    evicted = "".join(tokens(widget, "evicted") for _ in positions(widget, "step"))
    assert set(evicted) == set("AaBbCc")


def test_the_tour_of_the_order(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "radix_tree", 1)

    def served():
        """Each request's task, and the tokens that it evicted."""
        return [
            (tokens(widget, "computed")[-1].upper(), tokens(widget, "evicted"))
            for _ in positions(widget, "step")
        ]

    def hits_with(**settings):
        choose(widget, **settings)
        return hits(widget)

    says(CHAPTER, "Three tasks take turns")
    tasks, evicted = zip(*served(), strict=True)
    assert "".join(tasks) == "XYZ" * 3
    says(CHAPTER, "from the third on, each request evicts the very examples that the next one")
    assert evicted[:2] == ("", "")
    assert all(task * 4 in gone for gone, task in zip(evicted[2:], tasks[3:], strict=False))
    thrashing = hits(widget)

    says(CHAPTER, "Now change the order to **longest prefix**")
    says(CHAPTER, "It finishes one task before it starts another, and even 11 blocks do as well as")
    choose(widget, order="longest prefix")
    assert "".join(task for task, _ in served()) == "XXXYYYZZZ"
    assert hits_with(pool=11) == hits_with(pool=64) > 2 * thrashing

    says(CHAPTER, "Then try **question first**, where the same tokens come in another order")
    says(CHAPTER, "and nothing helps")
    choose(widget, workload="question first")
    found = {hits_with(order=order, pool=pool) for order in WINDOWS for pool in POOLS}
    assert found == {8}  # the system prompt, for all but the first


@pytest.mark.parametrize("order", WINDOWS)
@pytest.mark.parametrize("workload", ["chats", "few-shot"])
def test_every_step_shows_what_the_scheduler_did(open_page, choose, workload, order):
    widget = widget_on(open_page(PAGE), "radix_tree")
    choose(widget, workload=workload, order=order, pool=11)
    run = frames(WORKLOADS[workload], 11, WINDOWS[order])
    for _, frame in zip(positions(widget, "step"), run, strict=True):
        assert len(tokens(widget, "reused")) == frame["cached"]
        kept = widget.locator('[data-state]:not([data-state="evicted"])')
        assert kept.count() == 11 - frame["free"]
        assert f"Request {frame['request'] + 1} reused {frame['cached']} token" in said(widget)
        assert hits(widget) == sum(one["cached"] for one in run)


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "radix_tree")
