"""What the split-KV widget draws, against Python's counts and the recording."""

import pytest

from warpup.lessons.catalogue import figure
from warpup.lessons.decode.widgets.split_kv import CARDS, CHOICES, fit_on, launch

PAGE = "chapters/serving/decode.html"


@pytest.fixture
def choose(choose):
    def with_splits(widget, splits, **settings):
        choose(widget, **settings)
        widget.locator("[type=range]").fill(str(CHOICES["splits"].index(splits)))

    return with_splits


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.card)
def test_the_first_wave_is_dealt_evenly(open_page, choose, card):
    widget, fit = open_page(PAGE).locator('[data-widget="split_kv"]'), fit_on(card)
    for batch, length, splits in [(1, 32_768, 1), (1, 32_768, 17), (1, 512, 64), (64, 4096, 8)]:
        choose(widget, splits, card=card.card, batch=batch, length=length)
        _, used, programs, waves = launch(fit, batch, length, splits)
        held = widget.locator("[data-held]").evaluate_all("all => all.map(g => +g.dataset.held)")
        assert (len(held), sum(held)) == (fit.sms, min(programs, fit.sms * fit.resident))
        assert max(held) - min(held) <= 1
        assert widget.locator("rect.wu-k").count() == used
        said = widget.locator(".wu-say").inner_text()
        assert f"{programs:,} programs, in {waves} wave" in said
        assert f"leave {held.count(0)} of {fit.sms} SMs idle" in said


def test_a_speed_is_shown_only_where_one_was_recorded(open_page, choose):
    widget = open_page(PAGE).locator('[data-widget="split_kv"]')
    said = widget.locator(".wu-say")
    choose(widget, 16)
    assert figure("decode-steps.splits.16.gbs") in said.inner_text()
    choose(widget, 1, batch=64, length=4096)
    assert figure("decode-steps.blocks.contiguous.gbs") in said.inner_text()
    choose(widget, 2)
    assert "GB/s" not in said.inner_text()
    choose(widget, 1, batch=4)
    assert "not recorded" in widget.inner_text()
