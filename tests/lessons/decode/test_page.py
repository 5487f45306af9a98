"""The tour of the split-KV widget, and what it draws against Python's counts and the recording."""

import re

import pytest
from touring import assert_results_fit_a_phone, numbers, positions, said, slide, widget_on

from warpup.lessons.catalogue import figure
from warpup.lessons.decode.widgets.split_kv import CARDS, fit_on, launch

CHAPTER = "chapters/serving/decode"
PAGE = f"{CHAPTER}.html"


def speed(text):
    return int(re.search(r"([\d,]+) GB/s", text)[1].replace(",", ""))


def programs_on_each_sm(widget):
    return [count for (count,) in numbers(widget, "[data-held]", "data-held")]


def test_the_tour_of_the_splits(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "split_kv")
    says(CHAPTER, "It opens on one split, which has the eight programs of `grouped`, and about its")
    assert "make 8 programs, in 1 wave, and leave 124 of 132 SMs idle" in said(widget)
    grouped = speed(figure("decode-steps.one.grouped.gbs"))
    assert speed(said(widget)) == pytest.approx(grouped, rel=0.15)

    says(CHAPTER, "Raise the **splits**, and watch the SMs fill as the measured speed climbs.")
    seen, idle = {}, []
    for splits in positions(widget, "splits"):
        assert figure(f"decode-steps.splits.{splits}.gbs") in said(widget)
        seen[int(splits)] = said(widget)
        idle.append(programs_on_each_sm(widget).count(0))
    assert idle[:6] == [124, 116, 100, 68, 4, 0]
    climb = [speed(seen[splits]) for splits in (1, 2, 4, 8, 16)]
    assert climb == sorted(climb)
    says(CHAPTER, "At 17 there are more programs than SMs, but no second wave")
    assert "136 programs, in 1 wave," in seen[17]
    says(CHAPTER, "At 64 there is a second wave, and the time hardly notices")
    assert "in 2 waves" in seen[64]
    assert speed(seen[64]) == pytest.approx(speed(seen[32]), rel=0.1)

    says(CHAPTER, "Now set the **length** to 512, and most of the splits are empty.")
    slide(widget, "splits", 64)
    choose(widget, length=512)
    assert "8 splits of up to 64, and 56 empty" in widget.inner_text()

    says(CHAPTER, "Last, go back to one split and raise the **batch**.")
    says(CHAPTER, "Sixteen sequences give nearly every SM a program with no help")
    slide(widget, "splits", 1)
    choose(widget, batch=16)
    assert "leave 4 of 132 SMs idle" in said(widget)
    says(CHAPTER, "on a **T4** four almost do")
    choose(widget, card="T4", batch=4)
    assert "leave 8 of 40 SMs idle" in said(widget)


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.card)
def test_the_first_wave_is_dealt_evenly(open_page, choose, card):
    widget, fit = widget_on(open_page(PAGE), "split_kv"), fit_on(card)
    for batch, length, splits in [(1, 32_768, 1), (1, 32_768, 17), (1, 512, 64), (64, 4096, 8)]:
        choose(widget, card=card.card, batch=batch, length=length)
        slide(widget, "splits", splits)
        _, used, programs, waves = launch(fit, batch, length, splits)
        held = programs_on_each_sm(widget)
        assert (len(held), sum(held)) == (fit.sms, min(programs, fit.sms * fit.resident))
        assert max(held) - min(held) <= 1
        assert widget.locator("rect.wu-k").count() == used
        assert f"{programs:,} programs, in {waves} wave" in said(widget)
        assert f"leave {held.count(0)} of {fit.sms} SMs idle" in said(widget)


def test_a_speed_is_shown_only_where_one_was_recorded(open_page, choose):
    widget = widget_on(open_page(PAGE), "split_kv")
    choose(widget, batch=64, length=4096)
    assert figure("decode-steps.blocks.contiguous.gbs") in said(widget)
    slide(widget, "splits", 2)
    assert "GB/s" not in said(widget)
    choose(widget, batch=4)
    assert "not recorded" in widget.inner_text()


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "split_kv")
