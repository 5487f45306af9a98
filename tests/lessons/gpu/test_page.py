"""The widgets of "The GPU", in a browser."""

from warpup.measure import recordings

GPU = "chapters/machine/gpu.html"


def said(widget):
    return widget.locator(".wu-say").inner_text()


def test_pressing_a_part_of_the_chip_describes_it(open_page, choose):
    widget = open_page(GPU, touch=True, width=380).locator('[data-widget="chip_explorer"]')
    choose(widget, card="T4")
    assert widget.locator('[data-part="sm"]').count() == 40
    widget.locator('[data-part="l1"]').tap()
    assert "One array of 96 KB" in said(widget)


def test_registers_halve_the_wave_and_then_stop_the_launch(open_page, choose):
    widget = open_page(GPU).locator('[data-widget="block_waves"]')
    assert "holds 264 at once, so the grid takes 3 waves, and the last has 66" in said(widget)
    choose(widget, registers=64)
    assert "holds 132 at once, so the grid takes 5 waves" in said(widget)
    choose(widget, registers=128)
    assert "needs 131,072 registers" in widget.locator(".wu-alarm").inner_text()
    choose(widget, card="T4", registers=32, shared=96)
    assert "an SM of the T4 has 64" in widget.locator(".wu-alarm").inner_text()


def test_the_placement_is_the_recorded_one(open_page):
    widget = open_page(GPU).locator('[data-widget="block_placement"]')
    (row,) = recordings.load("machine").where(part="placement")
    assert f"ran on SMs {', '.join(map(str, row['sm'][:8]))}," in said(widget)
