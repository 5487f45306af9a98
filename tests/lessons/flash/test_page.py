"""What the chapter tells the reader to set, and to see."""

import pytest

PAGE = "chapters/attention/flash"


def column(widget, name):
    heading, *rows = (row.split("\t") for row in widget.locator("tr").all_inner_texts())
    return [row[heading.index(name)] for row in rows]


def heights(bars):
    return bars.evaluate_all("all => all.map(bar => bar.height.baseVal.value)")


def to_the_last_tile(widget):
    slider = widget.locator("[type=range]")
    slider.fill(slider.get_attribute("max"))


def test_the_tour_of_the_online_softmax(open_page, choose, says):
    page = open_page(f"{PAGE}.html")
    widget = page.locator('[data-widget="online_softmax"]')
    slider, said = widget.locator("[type=range]"), widget.locator(".wu-say").first

    says(
        PAGE,
        "At tile 2 the maximum rises, and the earlier weights shrink from their dashed outlines, "
        "all by the same factor.",
    )
    slider.fill("1")
    assert said.inner_text().startswith("The maximum rose")
    before, now = heights(widget.locator("rect.wu-dashed")), heights(widget.locator("rect.wu-s"))
    factors = [new / old for new, old in zip(now[:4], before, strict=True)]
    assert factors == pytest.approx([float(column(widget, "α")[-1])] * 4, abs=0.005)

    says(PAGE, "That row of the table ends in the answer that we just printed.")
    printed = page.locator(".cell_output", has_text="with 100 added").last.inner_text()
    assert printed.startswith(f"{column(widget, 'acc / l')[-1]};")

    says(PAGE, r"At tile 3 nothing beats the maximum, and $\alpha = 1$.")
    slider.fill("2")
    assert said.inner_text().startswith("No score here beats the maximum")
    assert column(widget, "α")[-1] == "1.00"

    says(PAGE, "**rising** order, which needs a correction at every tile after the first")
    choose(widget, order="rising")
    to_the_last_tile(widget)
    assert [float(alpha) < 1 for alpha in column(widget, "α")[1:]] == [True] * 3

    says(PAGE, "and in **falling** order, which needs none")
    choose(widget, order="falling")
    assert column(widget, "α")[1:] == ["1.00"] * 3

    says(PAGE, "slide to the last tile, and the table always ends in the same number")
    exact = widget.locator(".wu-say strong").inner_text()
    for order, tile in [("falling", 2), ("rising", 8), ("mixed", 4)]:
        choose(widget, order=order, tile=tile)
        to_the_last_tile(widget)
        assert column(widget, "acc / l")[16 // tile - 1 :] == [exact]
