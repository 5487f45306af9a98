"""The widgets of "First kernels", in a browser."""

from warpup.lessons.first_kernels.widgets.sector_map import SectorMap

FIRST = "chapters/machine/first-kernels.html"


def said(widget):
    return widget.locator(".wu-say").inner_text()


def test_pressing_an_element_finds_its_thread(open_page, choose):
    widget = open_page(FIRST).locator('[data-widget="thread_map"]').first
    widget.locator(".wu-target").nth(149).click()
    assert "2 * 64 + 21 = 149" in widget.inner_text()
    assert "has an element" in said(widget)
    widget.get_by_label("Next Thread").click()
    assert "past the edge" in said(widget)
    choose(widget, kernel="columns")
    assert "row = blockIdx.y * blockDim.x + threadIdx.x = 0 * 16 + 6 = 6" in widget.inner_text()


def test_the_sectors_drawn_are_those_that_python_counts(open_page, choose):
    widget = open_page(FIRST).locator('[data-widget="sector_map"]')
    for key, sectors in SectorMap().data["sectors"].items():
        kind, stride, offset = key.split()
        if offset in "01":
            choose(widget, kind=kind, stride=stride, offset=offset)
            assert widget.locator(".wu-fetched").count() == sectors, key
