"""Exercises on the built site, where there is no Python."""

import json

import pytest
from playwright.sync_api import expect

BOX = '[data-widget="prediction"]'


def answer(box, text, press=None):
    box.get_by_role("textbox").fill(text)
    if press:
        press(box.get_by_role("button", name="Check"))
    else:
        box.get_by_role("textbox").press("Enter")
    return box.get_by_role("status").inner_text()


def test_every_box_marks_its_number_and_all_help_is_folded(phone):
    folds = phone.locator("details.wu-help").all()
    if not folds:
        pytest.skip("this page has no exercise")
    for box in phone.locator(BOX).all():
        data = json.loads(box.locator("script").text_content())["data"]
        right, miss = data["answer"], 1.01 * data["tolerance"] * abs(data["answer"]) + 1
        assert "too high" in answer(box, str(right + miss), lambda button: button.tap())
        assert "too low" in answer(box, str(right - miss), lambda button: button.tap())
        assert answer(box, str(right * (1 + 0.99 * data["tolerance"]))).startswith("Right")
        assert answer(box, data["stated"].split()[0]) == f"Right: {data['stated']}."
        assert box.evaluate("box => box.scrollWidth <= box.clientWidth + 1")
    for fold in folds:
        expect(fold.locator(".sd-summary-content")).to_be_hidden()
        fold.locator("summary").tap()
        expect(fold.locator(".sd-summary-content")).to_be_visible()
    assert "Solved." not in phone.locator("article.bd-article").inner_text()


def test_a_number_may_be_written_in_any_usual_way(open_page):
    box = open_page("chapters/attention/flash.html").locator(BOX)
    assert "18,432" not in box.inner_text()
    for text in ("18432", "18,432", " 18 432 ", "18432.0", "1.8432e4", "18,432 sectors"):
        assert answer(box, text) == "Right: 18,432 sectors.", text
    for text in ("18432 Sectors", "18432sectors", "18432  SECTOR "):
        assert answer(box, text) == "Right: 18,432 sectors.", text
    for text in ("184,32", "many", ".", "-", "0x4800", "1e999", "<img src=x>", "18432 bytes"):
        assert answer(box, text).startswith("That is not a number"), text
    assert "too high" in answer(box, "18433")
    assert answer(box, "").startswith("Work it out")
    expect(box.get_by_role("textbox")).to_be_focused()


def test_kilobytes_may_be_spelt_in_any_case(open_page):
    box = open_page("chapters/attention/tiles.html").locator(BOX).filter(has_text="(KB)")
    for text in ("80 kB", "80kb", "80 KB"):
        assert answer(box, text) == "Right: 80 KB.", text


def test_a_redraw_keeps_what_is_being_typed(open_page):
    page = open_page("chapters/attention/flash.html")
    box = page.locator(BOX)
    box.get_by_role("textbox").fill("184")
    drawn = box.get_by_role("status").element_handle()
    page.set_viewport_size({"width": 380, "height": 900})
    drawn.wait_for_element_state("hidden")
    expect(box.get_by_role("textbox")).to_have_value("184")
