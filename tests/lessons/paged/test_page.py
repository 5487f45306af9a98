"""The tours of the block-table widget, and what it counts against the engine's pool."""

import re
from itertools import islice

import pytest
from touring import assert_results_fit_a_phone, back, forward, positions, said, widget_on

from warpup.lessons.paged.widgets.block_frames import SLOTS, TOKEN, Run
from warpup.lessons.paged.widgets.block_tables import SCENARIOS

CHAPTER = "chapters/serving/paged"
PAGE = f"{CHAPTER}.html"


def rows(widget):
    """For each sequence, the two cells that give its blocks and its tokens."""
    cells = widget.locator("td").all_text_contents()
    return {cells[at]: cells[at + 1 : at + 3] for at in range(0, len(cells), 3)}


def tables(widget):
    """Of the sequences that are running."""
    found = {name: blocks for name, (blocks, _) in rows(widget).items() if blocks[0].isdigit()}
    return {name: [*map(int, blocks.split(", "))] for name, blocks in found.items()}


def shared(widget):
    """The count of owners that is written above each block with several."""
    labels = " ".join(widget.locator("svg text").all_text_contents())
    return {int(block): int(owners) for block, owners in re.findall(r"(\d+) ×(\d+)", labels)}


def forward_to(widget, step):
    while not said(widget).startswith(f"Step {step}."):
        assert forward(widget, "frame")


def test_the_tour_of_reserved_and_paged_memory(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "block_tables")
    says(CHAPTER, "32 slots are free, and D, which needs 19, must wait until step 9")
    assert "D must wait, with 32 slots free" in said(widget)
    forward_to(widget, 8)
    assert "D" not in tables(widget)
    forward_to(widget, 9)
    assert "D starts" in said(widget)
    forward_to(widget, 14)
    assert rows(widget)["D"][1] == "19"
    assert not forward(widget, "frame")

    says(CHAPTER, "Switch to **paged** and go back to the first moment.")
    choose(widget, scenario="paged")
    moments = [tables(widget) for _ in positions(widget, "frame")]
    says(CHAPTER, "All four start at once, and the work takes 10 steps in place of 14.")
    assert list(moments[0]) == list("ABCD")
    assert said(widget).startswith("Step 10.")
    says(CHAPTER, "Follow B to the end, and watch it pick up blocks that others have left.")
    assert widget.locator(".wu-mark").count() == len(moments[-1]["B"])
    others = {block for moment in moments for name in "ACD" for block in moment.get(name, [])}
    assert len(others & set(moments[-1]["B"])) > 1


def test_the_tour_of_samples_and_beams(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "block_tables", 1)
    says(CHAPTER, "Three samples have just forked, and each of the prompt's blocks has three")
    assert "forks from A" in said(widget)
    assert shared(widget) == {0: 3, 1: 3, 2: 3}

    says(CHAPTER, "Go forward one moment: A and B copy the part-filled block, and C keeps it.")
    forward(widget, "frame")
    assert re.findall(r"(\w) must write to block 2", said(widget)) == ["A", "B"]
    assert tables(widget) == {"A": [0, 1, 3], "B": [0, 1, 4], "C": [0, 1, 2]}
    says(CHAPTER, "From then on the samples share only the prompt's two full blocks.")
    while forward(widget, "frame"):
        assert shared(widget) == {0: 3, 1: 3}

    says(CHAPTER, "Now step through **three beams**.")
    choose(widget, scenario="beams")
    owners = {said(widget).split(".")[0]: shared(widget).get(2) for _ in positions(widget, "frame")}
    says(CHAPTER, "That happens after step 6, and from then on all three share block 2")
    at = list(owners).index("After step 6")
    assert 3 not in list(owners.values())[2:at]
    assert set(list(owners.values())[at:]) == {3}
    assert {table[2] for table in tables(widget).values()} == {2}  # tokens 8 to 11, of which
    assert SCENARIOS["beams"].requests[0][0] == 10  # two are the prompt's


def test_the_tour_of_preemption(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "block_tables", 2)
    says(CHAPTER, "B has needed a block, and C, the newest, has lost all of its own.")
    assert re.search(r"C is preempted: its 6 blocks are thrown away\. B takes block", said(widget))
    assert list(tables(widget)) == ["A", "B"]

    says(CHAPTER, "Go back a moment to see the full pool")
    back(widget, "frame")
    assert widget.locator('[data-use="f"]').count() == 0
    before, tokens = rows(widget)["C"]

    says(CHAPTER, "and forward to step 11 to see C return, wherever there is room")
    forward_to(widget, 10)
    assert "C must wait" in said(widget)
    forward_to(widget, 11)
    assert rows(widget)["C"][0] != before
    says(CHAPTER, "It needs 25 slots to go on.")
    assert "C recomputes 25 tokens" in said(widget)

    says(CHAPTER, "Then try **swap**. C returns in the same step, but with only the 24 tokens that")
    choose(widget, scenario="swap")
    assert re.match(r"Step 11\..* C is copied back .* decodes from the next step", said(widget))
    assert rows(widget)["C"][1] == tokens == "24"
    says(CHAPTER, "makes its next in step 12")
    forward_to(widget, 12)
    assert rows(widget)["C"][1] == "25"


@pytest.mark.parametrize(
    ("number", "scenario", "size"), [(0, "paged", 8), (1, "beams", 2), (2, "swap", 4)]
)
def test_the_picture_has_the_pools_owners_and_waste(open_page, choose, number, scenario, size):
    widget = widget_on(open_page(PAGE), "block_tables", number)
    choose(widget, scenario=scenario, size=size)
    run = Run(SCENARIOS[scenario], size)
    for moment, frame in islice(enumerate(run.frames()), 1, None, 3):
        widget.locator("[type=range]").fill(str(moment))
        pool = run.memory.pool
        assert shared(widget) == {block: n for block, n in enumerate(pool.owners) if n > 1}
        assert widget.locator('[data-use="f"]').count() == size * len(pool.free)
        taken = SLOTS - size * len(pool.free)
        assert f"{frame['slots'].count(TOKEN)} of the {taken} slots" in said(widget)


def test_tapping_a_block_follows_its_owner(open_page):
    widget = widget_on(open_page(PAGE, touch=True, width=380), "block_tables")
    widget.locator(".wu-target").last.tap()
    assert widget.locator('[data-control="row"] input:checked').input_value() == "C"
    assert widget.locator(".wu-mark").count() == 4


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "block_tables")
