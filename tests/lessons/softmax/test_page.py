"""The inputs that the reduction stepper traces in the browser, against Python's values."""

import pytest

from warpup.lessons.softmax.widgets.reduction import METHODS, VALUES, Reduction


@pytest.mark.parametrize("method", METHODS)
def test_the_marked_inputs_add_up_to_the_followed_value(open_page, method):
    widget = open_page("chapters/machine/softmax.html").locator('[data-widget="reduction"]').first
    widget.locator(f'input[value="{method}"]').check()
    boxes = widget.locator("svg rect")
    for number, row in enumerate(Reduction().data["methods"][method]["values"]["sum"]):
        for thread in (0, 5, 15):
            boxes.nth(16 * number + thread).click()
            marks = boxes.evaluate_all("all => all.slice(0, 16).map(b => b.matches('.wu-k'))")
            assert sum(v for v, marked in zip(VALUES, marks, strict=True) if marked) == row[thread]
            said = f"Thread {thread} has {row[thread]}, the sum of {sum(marks)} of the 16"
            assert said in widget.locator(".wu-say").inner_text()
