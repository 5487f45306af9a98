"""The tour that the matrix product's chapter gives of its widget."""

from playwright.sync_api import expect


def test_a_large_tile_needs_register_tiles(open_page, choose):
    widget = open_page("chapters/machine/matmul.html").locator('[data-widget="tile_intensity"]')
    meters, alarm = widget.locator(".wu-meter strong"), widget.locator(".wu-alarm")
    expect(meters).to_have_text(["36% of the peak", "13% of the peak"])
    choose(widget, rows=128, cols=128)
    expect(alarm).to_contain_text("16,384 threads")
    choose(widget, thread_rows=8, thread_cols=8)
    expect(alarm).to_have_count(0)
    expect(meters).to_have_text(["100% of the peak"] * 2)
