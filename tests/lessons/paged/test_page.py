"""What the block-table widget counts in the browser, against the engine's pool."""

from itertools import islice

import pytest

from warpup.lessons.paged.widgets.block_frames import SLOTS, TOKEN, Run
from warpup.lessons.paged.widgets.block_tables import SCENARIOS

PAGE = "chapters/serving/paged.html"


def showing(page, scenario):
    option = f'[data-control="scenario"] input[value="{scenario}"]'
    widget = page.locator('[data-widget="block_tables"]', has=page.locator(option))
    widget.locator(option).check()
    return widget


@pytest.mark.parametrize(("scenario", "size"), [("paged", 8), ("beams", 2), ("swap", 4)])
def test_the_picture_has_the_pools_owners_and_waste(open_page, scenario, size):
    widget = showing(open_page(PAGE), scenario)
    widget.locator(f'[data-control="size"] input[value="{size}"]').check()
    run = Run(SCENARIOS[scenario], size)
    for moment, frame in islice(enumerate(run.frames()), 1, None, 3):
        widget.locator("[type=range]").fill(str(moment))
        pool = run.memory.pool
        counts = [text for text in widget.locator("svg text").all_text_contents() if "×" in text]
        assert counts == [f"{block} ×{n}" for block, n in enumerate(pool.owners) if n > 1]
        assert widget.locator('[data-use="f"]').count() == size * len(pool.free)
        said = f"{frame['slots'].count(TOKEN)} of the {SLOTS - size * len(pool.free)} slots"
        assert said in widget.locator(".wu-say").last.inner_text()


def test_tapping_a_block_follows_its_owner(open_page):
    widget = showing(open_page(PAGE, touch=True, width=380), "reserved")
    assert "D must wait, with 32 slots free" in widget.locator(".wu-say").last.inner_text()
    widget.locator(".wu-target").last.tap()
    assert widget.locator('[data-control="row"] input:checked').input_value() == "C"
    assert widget.locator(".wu-mark").count() == 4
