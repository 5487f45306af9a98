"""What the chapter tells the reader to expect of its two widgets."""

import pytest

from warpup.lessons.swizzles.widgets.copy_timeline import COMPUTE, TILES

PAGE = "chapters/attention/swizzles.html"


@pytest.mark.parametrize(
    ("layout", "columns", "wavefronts", "pitch"),
    [("plain", 1, 32, 256), ("padded", 8, 4, 272), ("swizzled", 8, 4, 256)],
)
def test_a_matrix_is_drawn_in_the_banks_that_explain_its_cost(
    open_page, choose, layout, columns, wavefronts, pitch
):
    widget = open_page(PAGE).locator('[data-widget="operand_banks"]')
    choose(widget, layout=layout, operand="V", size=128, keys=32)
    widget.locator("[type=range]").fill("11")
    assert widget.locator(".wu-say").inner_text() == (
        f"This ldmatrix fetches features 48 to 63 of keys 16 to 31, in {wavefronts} wavefronts. "
        "A warp needs 16 such instructions to read this tile of V, "
        f"which fills {32 * pitch:,} bytes."
    )
    for panel in widget.locator("svg").all():
        lefts = [piece.get_attribute("x") for piece in panel.locator("rect.wu-v").all()]
        assert (len(lefts), len(set(lefts))) == (8, columns)


def test_a_second_block_does_the_work_of_a_second_buffer(open_page, choose):
    widget = open_page(PAGE).locator('[data-widget="copy_timeline"]')
    gain = TILES * (600 + COMPUTE) / (600 + TILES * COMPUTE)
    assert f"a gain of {gain:.2f} times" in widget.locator(".wu-say").inner_text()
    assert "A model, not a timing" in widget.inner_text()
    choose(widget, blocks=2)
    assert "gains nothing" in widget.locator(".wu-say").inner_text()
