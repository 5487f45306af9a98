"""What the chapter tells the reader to set, and to see. Its first line is measured."""

import re

import pytest

from warpup.measure import recordings
from warpup.measure.figures import Figure
from warpup.measure.rates import tflops

PAGE = "chapters/attention/hopper"


def timeline(open_page):
    return open_page(f"{PAGE}.html").locator('[data-widget="hopper_timeline"]')


def bars(widget, colour, tile):
    """The (left, right, top) of this tile's bars, in the order of their rows."""
    found = widget.locator(f'rect.{colour}:has(+ text:text-is("{tile}"))').evaluate_all(
        "all => all.map(bar => ['x', 'width', 'y'].map(name => bar[name].baseVal.value))"
    )
    return sorted(((x, x + width + 1, y) for x, width, y in found), key=lambda bar: bar[2])


def busy(widget):
    return int(re.search(r"tensor cores work for (\d+)%", widget.inner_text())[1])


def test_the_tour_of_the_assembly_line(open_page, choose, says):
    widget = timeline(open_page)

    says(PAGE, "The orange 2 lands in slot 0, and each consumer in turn multiplies by it.")
    widget.locator("svg").first.wait_for()
    copy, first, second = bars(widget, "wu-k", 2)
    assert copy[2] == 0
    assert copy[1] <= first[0] < second[0]
    says(PAGE, "The moment that the second has finished, the producer asks for tile 4 in its place")
    left, _, top = bars(widget, "wu-k", 4)[0]
    assert (left, top) == (pytest.approx(second[1], abs=0.01), 0)
    says(PAGE, "once the loop is under way their row has no gaps")
    assert busy(widget) == 100

    says(PAGE, "1. Choose **1** consumer. Nobody uses the tensor cores during its softmax.")
    choose(widget, consumers=1)
    assert busy(widget) < 60
    assert bars(widget, "wu-s", 1)[0][1] <= bars(widget, "wu-k", 2)[-1][0]

    says(PAGE, "2. Go back to **2**, and choose **1** stage.")
    says(PAGE, "so they wait for every copy")
    choose(widget, consumers=2, stages=1)
    assert busy(widget) < 90
    says(PAGE, "Then try **3** stages, to see why we stop at two: the kernel cannot launch.")
    choose(widget, stages=3)
    assert widget.locator(".wu-figure").inner_text() == (
        "This cannot launch. It needs 257 KB of shared memory, and a block on an H100 can have 227."
    )

    says(PAGE, "3. With **2** stages, choose a head size of **64**.")
    says(PAGE, "so the gaps are back")
    choose(widget, stages=2, size=64)
    assert busy(widget) < 80

    says(PAGE, "4. Choose **3** consumers, and the gaps close.")
    choose(widget, consumers=3)
    assert busy(widget) == 100

    says(PAGE, "5. Go back to **128** and **2** consumers, and try the tile orders.")
    choose(widget, size=128)
    assert widget.locator(".wu-figure").inner_text().startswith("This runs out of registers")
    choose(widget, consumers=2)
    rows = recordings.load("hopper-settings").by_name(head_size=128)
    speeds, ends = {}, {}
    for order in ("dealt", "heads", "sections", "everything"):
        choose(widget, order=order)
        speeds[order] = tflops(rows[f"2 2 {order}"])
        measured = widget.locator(".wu-say").first.inner_text()
        assert measured.startswith(f"Measured: {Figure(speeds[order], 'TFLOP/s')},")
        ends[order] = int(widget.locator("svg").last.locator("text").nth(2).text_content())

    says(PAGE, f"At best that is after {min(ends.values())} passes, and not 256")
    says(PAGE, "The three orders that we did not choose are all slower")
    assert max(speeds, key=speeds.get) == "sections"
    says(PAGE, "but leaves long tiles for the very end")
    says(PAGE, "balances as well as sections do")
    assert ends["everything"] == pytest.approx(ends["sections"], rel=0.01)
    assert min(ends["heads"], ends["dealt"]) > 1.03 * ends["sections"]
