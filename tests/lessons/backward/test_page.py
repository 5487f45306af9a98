"""What the chapter tells the reader to set and to see, and its schedule against Python."""

import itertools
import json
from collections import Counter

from warpup.lessons.backward.widgets.backward_schedule import (
    LENGTH,
    MASKS,
    PRODUCTS,
    adders,
    programs,
)

PAGE = "chapters/attention/backward"


def numbers(widget, name):
    return widget.locator(f"[data-{name}]").evaluate_all(f"all => all.map(e => +e.dataset.{name})")


def test_the_schedule_agrees_with_python(open_page, choose):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="backward_schedule"]')
    for mask, (m, n), kernel in itertools.product(MASKS, [(32, 128), (128, 32)], PRODUCTS):
        choose(widget, kernel=kernel, mask=mask, m=m, n=n)
        schedule = programs(kernel, LENGTH, m, n, causal=MASKS[mask])
        tiles = [program.tiles for program in schedule]
        assert Counter(numbers(widget, "owner")) == dict(enumerate(tiles))
        shared = [adders(schedule, row) for row in range(0, LENGTH, n)]
        assert numbers(widget, "adders") == (shared if kernel == "atomic" else [])
        assert widget.locator("td strong").nth(1).inner_text() == f"{PRODUCTS[kernel] * sum(tiles)}"


def spread(shapes):
    """How many columns and how many rows these rectangles lie in."""
    return tuple(len({shape.get_attribute(axis) for shape in shapes.all()}) for axis in "xy")


def test_the_tour_of_the_schedule(open_page, choose, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="backward_schedule"]')
    slider, tiles, blue = map(widget.locator, ("[type=range]", "rect.wu-s", "rect.wu-q"))

    says(PAGE, "in the **dQ** kernel each program walks along a row, and writes its own piece")
    for program in (0, 4, 7):
        slider.fill(str(program))
        assert spread(tiles) == (program + 1, 1)
        assert blue.get_attribute("y") == tiles.first.get_attribute("y")

    says(PAGE, "Choose **dK, dV**, and the programs walk down columns, starting at the diagonal.")
    choose(widget, kernel="dkdv")
    for program in (6, 2):
        slider.fill(str(program))
        assert spread(tiles) == (1, 8 - program)
        assert tiles.first.get_attribute("x") == tiles.first.get_attribute("y")
    assert blue.count() == 0

    says(PAGE, "Under **atomic**, a program also adds to every row of $dQ$ that it passes, and so")
    choose(widget, kernel="atomic")
    assert blue.count() == tiles.count() == 6
    assert numbers(widget, "adders") == list(range(1, 9))

    says(PAGE, "Which of the two tile sizes changes the number of atomic additions?")
    additions = widget.locator("td").last
    before = additions.inner_text()
    choose(widget, m=128)
    assert additions.inner_text() == before
    choose(widget, n=128)
    assert additions.inner_text() != before


def test_pressing_a_column_chooses_its_program(open_page, choose):
    widget = open_page(f"{PAGE}.html", touch=True, width=380).locator(
        '[data-widget="backward_schedule"]'
    )
    choose(widget, kernel="dkdv")
    widget.locator(".wu-target").nth(1).tap()
    said = widget.locator(".wu-say").inner_text()
    assert "Program 1 owns keys 64 to 127. It visits 7 tiles" in said
    boxes = [tile.bounding_box() for tile in widget.locator("rect.wu-s").all()]
    assert (len({box["x"] for box in boxes}), len({box["y"] for box in boxes})) == (1, 7)


def test_our_loss_lies_on_sdpas_and_the_broken_run_does_not(open_page, choose, says):
    widget = open_page(f"{PAGE}.html").locator('[data-widget="loss_curves"]')
    state = json.loads(widget.locator("script").text_content())
    sdpa, ours, broken = (curve["losses"] for curve in state["data"]["curves"])
    says(PAGE, "Our curve runs down the middle of SDPA's.")
    assert max(abs(a - b) for a, b in zip(sdpa, ours, strict=True)) < 1e-3
    says(PAGE, "The broken run's loss falls a little")
    assert ours[-1] < 0.2 < 2 < broken[-1] < broken[0]

    said = widget.locator(".wu-say")
    assert f"{ours[-1]:.4f} for our kernels" in said.inner_text()
    says(PAGE, "Choose **difference** to see what separates them, which is float32 rounding.")
    choose(widget, view="difference")
    assert float(said.locator("strong").first.inner_text()) < 1e-4
    widget.locator("[type=range]").fill("0")
    assert "0 for no dQ or dK" in said.inner_text()
    assert widget.locator("path.wu-curve").count() == 2
