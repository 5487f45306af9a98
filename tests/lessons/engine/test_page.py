"""What the widget of "The engine" works out in the browser, against Python's values."""

import json

import pytest

PAGE = "chapters/serving/engine.html"


@pytest.mark.parametrize(("launch", "key"), [("graph", "ms"), ("eager", "eager_ms")])
def test_the_bars_are_the_step_and_its_floor(open_page, launch, key):
    widget = open_page(PAGE).locator('[data-widget="step_time"]')
    widget.locator(f'input[value="{launch}"]').check()
    for case, step in json.loads(widget.locator("script").text_content())["data"]["steps"].items():
        widget.locator(f'input[value="{case}"]').check()
        floor, kernels = (
            sum(p[name] for p in step["parts"].values()) for name in ("floor_ms", "ms")
        )
        measured, least = (
            sum(float(box.get_attribute("width")) for box in widget.locator(selector).all())
            for selector in ('[data-bar="ms"]', '[data-bar="floor_ms"]')
        )
        assert least / measured == pytest.approx(floor / max(step[key], kernels))
        assert f"The floor is {floor / step[key]:.0%}" in widget.locator(".wu-say").inner_text()


def test_without_a_graph_the_gpu_mostly_waits(open_page):
    widget = open_page(PAGE).locator('[data-widget="step_time"]')
    widget.locator('input[value="eager"]').check()
    assert "no kernel running" in widget.locator(".wu-say").inner_text()
