"""The tours that "Speculative decoding" gives of its widgets, and what it says of its outputs."""

import re

import pytest
from touring import assert_results_fit_a_phone, said, slide, slide_to_end, widget_on

CHAPTER = "chapters/models/speculation"
PAGE = f"{CHAPTER}.html"


def test_the_tour_of_the_steps(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "draft_steps")
    says(CHAPTER, "faithfully copy the misspelling, and are rejected")
    assert widget.locator('[data-kind="wrong"]').inner_text() == "·lib"

    says(CHAPTER, "**12**, where they copy four tokens and gain a fifth")
    slide(widget, "step", "12 of 26")
    assert "Every draft is right" in said(widget)
    assert widget.locator("tr").count() == 1 + 5

    says(CHAPTER, "there is not one draft in the whole answer")
    choose(widget, task="chat")
    slide_to_end(widget, "step")
    assert "35 tokens in 35 steps" in said(widget)

    says(CHAPTER, "needs 13 steps in place of 35")
    choose(widget, draft="a smaller model")
    assert "35 tokens in 13 steps" in said(widget)


def test_the_tour_of_the_gain(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "draft_gain")

    def gain(streams, tokens=1024):
        slide(widget, "load", f"{streams} × {tokens:,}")
        return float(re.search(r"([\d.]+) times the speed", said(widget))[1])

    says(CHAPTER, "one stream does best with four drafts")
    assert "best to make 4 drafts" in said(widget)
    says(CHAPTER, "Move to **16** streams, and most of the gain is gone")
    assert 0 < gain(16) - 1 < (gain(1) - 1) / 2
    says(CHAPTER, "At **32** it is best not to draft")
    assert gain(32) < 1
    assert "best not to draft" in said(widget)
    says(CHAPTER, "32 streams gain after all")
    choose(widget, draft="n-grams")
    assert gain(32) > 1.1
    says(CHAPTER, "With long contexts, n-grams more than double the speed.")
    assert gain(16, 8192) > 2
    says(CHAPTER, "Go back to **a 0.6B model**, and nothing is gained")
    choose(widget, draft="a 0.6B model")
    assert gain(16, 8192) < 1


def test_the_outputs_bear_out_the_text(open_page, says):
    shown = "\n".join(open_page(PAGE).locator(".cell_output pre").all_text_contents())
    assert "the probability that is misplaced is 0\n" in shown
    says(CHAPTER, "The test must be able to fail")
    assert int(re.search(r"misplaced: (\d+)%", shown)[1]) > 10
    says(CHAPTER, "1/5 + 3/17 + 1/5 = 0.576")
    assert float(re.search(r"a shared race: (\S+)", shown)[1]) == pytest.approx(0.576, abs=0.005)
    assert int(re.search(r"20 tokens in (\d+) steps", shown)[1]) < 12


def test_the_widgets_fit_a_phone(open_page):
    page = open_page(PAGE, touch=True, width=380)
    assert_results_fit_a_phone(page, "draft_steps", "draft_gain")
