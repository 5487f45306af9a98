"""What the chapter tells the reader to expect of its fragments."""

import pytest

PAGE = "chapters/attention/tensor-cores.html"


def fragments(page, index):
    return page.locator('[data-widget="fragments"]').nth(index)


def chosen(panel):
    cells = panel.locator("[data-chosen]").all()
    return {tuple(map(int, cell.get_attribute("data-chosen").split(","))) for cell in cells}


@pytest.mark.parametrize("width", [1280, 380])
def test_a_click_on_an_element_chooses_its_lane(open_page, width):
    widget = fragments(open_page(PAGE, width=width), 0)
    widget.locator("svg").first.locator("rect").nth(7 * 8 + 4).click()
    assert widget.locator(".wu-say").inner_text() == (
        "Lane 30 has g = 7 and t = 4. In A it holds rows 7 and 15, at columns 4 and 5. "
        "In B it holds rows 4 and 5, at column 7. In C it holds rows 7 and 15, at columns 4 and 5."
    )


def test_a_lane_holds_the_scores_that_it_needs_as_weights(open_page):
    widget = fragments(open_page(PAGE), 1)
    widget.locator("[type=range]").fill("22")
    left, right, weights = map(chosen, widget.locator("svg").all())
    assert len(weights) == 8
    assert weights == left | {(row, column + 8) for row, column in right}


def test_a_lane_points_to_one_key_and_receives_others(open_page):
    widget = fragments(open_page(PAGE), 2)
    said = widget.locator(".wu-say")
    assert "points to key 5, at features 0 to 7. It receives keys 1 and 9," in said.inner_text()
    widget.locator('input[value="ldmatrix.trans"]').check()
    assert "receives keys 2, 3, 10 and 11, at features 1 and 9." in said.inner_text()
