"""The tour that "1D convolution" gives of its widget, in a browser."""

import pytest
from touring import assert_results_fit_a_phone, numbers, said, widget_on

from warpup.lessons.catalogue import figure

CHAPTER = "chapters/machine/convolution"
PAGE = f"{CHAPTER}.html"
LOADS = {"naive": "15 times", "constant": "15 times", "shared": "1 time.", "registers": "5 times"}
ABOVE = "cannot all have come from DRAM"


def test_the_tour_of_the_four_steps(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "input_reuse")
    band, roofline = widget.locator("svg").all()

    def go_through_the_steps():
        """Each step's place to the right and upwards, in pixels; and those above the roof."""
        right, up, above = {}, {}, set()
        for step, loads in LOADS.items():
            choose(widget, step=step)
            assert f"loaded from global memory {loads}" in said(widget)
            assert f"its {figure(f'basics.conv1d.{step}.tflops')} is" in said(widget)
            ((x, y),) = numbers(roofline, "circle.wu-s", "cx", "cy")
            right[step], up[step] = x, -y
            above |= {step} if ABOVE in said(widget) else set()
        return right, up, above

    says(CHAPTER, "Go through the steps with the bytes counted as **requested**.")
    right, up, above = go_through_the_steps()
    says(CHAPTER, "The naive kernel floats *above* the roof")
    assert "naive" in above
    says(CHAPTER, "The shared tile jumps far to the right and gains no height.")
    assert right["shared"] > right["constant"] + 100
    assert up["shared"] <= up["constant"]
    says(CHAPTER, "With **registers**, most of the squares turn green")
    assert band.locator(".wu-v").count() > band.locator(".wu-k, .wu-grey, .wu-q").count()
    says(CHAPTER, "the point moves back to the left and up")
    assert right["registers"] < right["shared"]
    assert up["registers"] > up["shared"]

    says(CHAPTER, "Now count the bytes **at DRAM**. All four points line up at the algorithm's own")
    choose(widget, level="dram")
    right, heights, above = go_through_the_steps()
    says(CHAPTER, "They are a hair to its right")
    ((own,),) = numbers(roofline, "line.wu-dashed", "x1")
    assert all(0 < x - own < 5 for x in right.values())
    assert heights == pytest.approx(up)
    assert not above


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "input_reuse")
