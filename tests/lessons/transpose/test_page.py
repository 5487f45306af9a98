"""The tours that "Transpose" gives of its widgets, in a browser, and against the simulator."""

import re

import torch
from touring import assert_results_fit_a_phone, forward, numbers, positions, said, widget_on

import warpup
from warpup.basics import transpose

CHAPTER = "chapters/machine/transpose"
PAGE = f"{CHAPTER}.html"


def panel(widget, number):
    return widget.locator("svg").nth(number - 1)


def assert_counts_the_sectors_of(step, widget):
    with warpup.simulate("sm_80") as profile:
        transpose(torch.randn(32, 32), step=step)
    assert f"Load: {profile.global_load_sectors // 32} sectors" in widget.inner_text()
    assert f"Store: {profile.global_store_sectors // 32} sectors" in widget.inner_text()


def test_the_tour_of_the_turned_tile(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "turned_tile")
    says(CHAPTER, "It comes in with the blue warp and leaves with the orange one")
    assert [panel(widget, n).locator("rect.wu-q").count() for n in (1, 2, 3)] == [32, 32, 0]
    assert [panel(widget, n).locator("rect.wu-k").count() for n in (1, 2, 3)] == [0, 32, 32]
    says(CHAPTER, "the two meet where a row crosses a column")
    blue, orange = (set(numbers(panel(widget, 2), f"rect.wu-{c}", "x", "y")) for c in "qk")
    ((x, y),) = blue & orange
    ((ring_x, ring_y, cell),) = numbers(panel(widget, 2), "circle", "cx", "cy", "r")
    assert 0 < ring_x - x < cell
    assert 0 < ring_y - y < cell
    assert_counts_the_sectors_of("tiled", widget)

    says(CHAPTER, "Move the column slider and read the sentence above the panels")
    assert widget.locator(".wu-say").bounding_box()["y"] < panel(widget, 1).bounding_box()["y"]
    says(CHAPTER, "one loaded row goes out with eight different warps")
    warps = {tuple(re.findall(r"warp (\d+)", said(widget))) for _ in positions(widget, "column")}
    assert warps == {("3", str(warp)) for warp in range(8)}

    says(CHAPTER, "choose **naive**, where the blue warp does it all, and count the sectors in `y`")
    choose(widget, step="naive")
    assert widget.locator("rect.wu-k").count() == 0
    assert panel(widget, 3).locator("rect.wu-grey").count() == 32
    assert_counts_the_sectors_of("naive", widget)


def test_the_tour_of_the_three_layouts(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "turned_tile", 1)
    outer = set()

    def banks(step, ringed):
        """Of the orange words, from the top down."""
        choose(widget, step=step)
        assert said(widget) == (
            f"Lane 13 of warp 3 loads x[3][13] and leaves it in bank {ringed}. "
            "Lane 3 of warp 5 picks it up, and stores it to y[13][3]."
        )
        outer.add((panel(widget, 1).inner_html(), panel(widget, 3).inner_html()))
        return drawn_banks()

    def drawn_banks():
        ((left, width),) = numbers(panel(widget, 2), "rect.wu-empty", "x", "width")
        return [round(32 * (x - left) / width) for (x,) in numbers(panel(widget, 2), ".wu-k", "x")]

    says(CHAPTER, "Choose **tiled**, and the orange words stand in one bank.")
    assert banks("tiled", 13) == [13] * 32
    says(CHAPTER, "**Padded** tilts them into a diagonal")
    assert banks("padded", 16) == [(13 + row) % 32 for row in range(32)]
    says(CHAPTER, "**swizzled** scatters them, in a pattern that changes as you move the column")
    scattered = banks("swizzled", 14)
    forward(widget, "column")
    assert drawn_banks() != scattered
    says(CHAPTER, "In both, every bank has exactly one. Panels 1 and 3 do not change")
    assert sorted(scattered) == sorted(drawn_banks()) == list(range(32))
    assert len(outer) == 1
    assert_counts_the_sectors_of("swizzled", widget)


def test_the_tour_of_the_banks(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "banks")

    def banks_and_rows():
        places = numbers(widget, "rect.wu-q, rect.wu-k", "x", "y")
        return [len(set(axis)) for axis in zip(*places, strict=True)]

    says(CHAPTER, "The tiled kernel's load keeps one bank busy for 32 turns")
    assert "ld.shared" in widget.locator("option:checked").inner_text()
    assert banks_and_rows() == [1, 32]

    says(CHAPTER, "Choose **padded** or **swizzled**, and the tower collapses into one row.")
    for kernel in ("padded", "swizzled"):
        choose(widget, group=kernel)
        assert "ld.shared" in widget.locator("option:checked").inner_text()
        assert banks_and_rows() == [32, 1]

    says(CHAPTER, "The store was one row all along.")
    for kernel in ("tiled", "padded", "swizzled"):
        choose(widget, group=kernel)
        store = widget.locator("option", has_text="st.shared").inner_text()
        widget.locator("select").select_option(label=store)
        assert banks_and_rows() == [32, 1]


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "turned_tile", "banks")
