"""What the backward schedule draws, against Python, and the training run on the page."""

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

PAGE = "chapters/attention/backward.html"


def numbers(widget, name):
    return widget.locator(f"[data-{name}]").evaluate_all(f"all => all.map(e => +e.dataset.{name})")


def test_the_schedule_agrees_with_python(open_page, choose):
    widget = open_page(PAGE).locator('[data-widget="backward_schedule"]')
    for mask, (m, n), kernel in itertools.product(MASKS, [(32, 128), (128, 32)], PRODUCTS):
        choose(widget, kernel=kernel, mask=mask, m=m, n=n)
        schedule = programs(kernel, LENGTH, m, n, causal=MASKS[mask])
        tiles = [program.tiles for program in schedule]
        assert Counter(numbers(widget, "owner")) == dict(enumerate(tiles))
        shared = [adders(schedule, row) for row in range(0, LENGTH, n)]
        assert numbers(widget, "adders") == (shared if kernel == "atomic" else [])
        assert widget.locator("td strong").nth(1).inner_text() == f"{PRODUCTS[kernel] * sum(tiles)}"


def test_pressing_a_column_chooses_its_program(open_page, choose):
    widget = open_page(PAGE, touch=True, width=380).locator('[data-widget="backward_schedule"]')
    choose(widget, kernel="dkdv")
    widget.locator(".wu-target").nth(1).tap()
    said = widget.locator(".wu-say").inner_text()
    assert "Program 1 owns keys 64 to 127. It visits 7 tiles" in said
    boxes = [tile.bounding_box() for tile in widget.locator("rect.wu-s").all()]
    assert (len({box["x"] for box in boxes}), len({box["y"] for box in boxes})) == (1, 7)


def test_our_loss_lies_on_sdpas_and_the_broken_run_does_not(open_page, choose):
    widget = open_page(PAGE).locator('[data-widget="loss_curves"]')
    state = json.loads(widget.locator("script").text_content())
    sdpa, ours, broken = (curve["losses"] for curve in state["data"]["curves"])
    assert max(abs(a - b) for a, b in zip(sdpa, ours, strict=True)) < 1e-3
    assert ours[-1] < 0.2 < 2 < broken[-1]

    said = widget.locator(".wu-say")
    assert f"{ours[-1]:.4f} for our kernels" in said.inner_text()
    choose(widget, view="difference")
    widget.locator("[type=range]").fill("0")
    assert "0 for no dQ or dK" in said.inner_text()
    assert widget.locator("path.wu-curve").count() == 2
