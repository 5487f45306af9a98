"""The timeline keeps what is measured apart from what is modelled."""

from warpup.measure import recordings
from warpup.measure.rates import tflops

PAGE = "chapters/attention/hopper.html"


def test_the_first_line_is_the_recording(open_page, choose):
    widget = open_page(PAGE).locator('[data-widget="hopper_timeline"]')
    choose(widget, order="dealt")
    first = widget.locator(".wu-say").first.inner_text()
    row = recordings.load("hopper-settings").by_name(head_size=128)["2 2 dealt"]
    assert first.startswith(f"Measured: {tflops(row):.0f} TFLOP/s")
    assert "Modelled: inside one SM" in widget.inner_text()


def test_an_impossible_setting_says_why_and_has_no_speed(open_page, choose):
    widget = open_page(PAGE).locator('[data-widget="hopper_timeline"]')
    choose(widget, stages=3)
    assert "needs 257 KB of shared memory" in widget.locator(".wu-alarm").inner_text()
    assert "TFLOP/s" not in widget.inner_text()
