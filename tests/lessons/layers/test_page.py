"""The tour of the rotary widget, and the score that it adds up against the kernel's output."""

import re
from cmath import phase

import pytest
import torch
from touring import assert_results_fit_a_phone, forward, numbers, slide, widget_on

from warpup.lessons.layers.widgets.rotary import Rotary

CHAPTER = "chapters/serving/layers"
PAGE = f"{CHAPTER}.html"


def arrows(widget, colour):
    paths = widget.locator(f"path.{colour}").evaluate_all("a => a.map(p => p.getAttribute('d'))")
    return [complex(*map(float, path.partition("l")[2].split())) for path in paths]


def score(widget):
    return float(widget.locator(".wu-say strong").inner_text().replace("\N{MINUS SIGN}", "-"))


def test_the_tour_of_the_dials(open_page, says):
    widget = widget_on(open_page(PAGE), "rotary")

    def turned_by(key):
        """How many of the query's arrows, and of the key's, one step of this slider turns."""
        before = [arrows(widget, colour) for colour in ("wu-q", "wu-k")]
        forward(widget, key)
        return [
            len(set(arrows(widget, colour)) - set(old))
            for colour, old in zip(("wu-q", "wu-k"), before, strict=True)
        ]

    def angles():
        pairs = zip(arrows(widget, "wu-q"), arrows(widget, "wu-k"), strict=True)
        return [phase(query / key) for query, key in pairs]

    says(CHAPTER, "Move the **key's position**. All eight arrows turn")
    says(CHAPTER, "but the angle within each dial stays, and so does the score")
    first_angles, first_score = angles(), score(widget)
    for _ in range(3):
        assert turned_by("position") == [4, 4]
        assert angles() == pytest.approx(first_angles, abs=1e-4)
        assert score(widget) == first_score

    says(CHAPTER, "Then move the **distance**. Only the query's arrows turn")
    says(CHAPTER, "and the score travels along the curve")
    points = re.findall(r"[ML]([\d.]+) ([\d.]+)", widget.locator("path.wu-s").get_attribute("d"))
    for distance in (4, 5, 6):
        assert turned_by("distance") == [4, 0]
        assert numbers(widget, "circle.wu-s", "cx", "cy") == [tuple(map(float, points[distance]))]
        assert score(widget) != first_score


def test_the_score_is_the_kernels_wherever_the_tokens_stand(open_page):
    data, widget = Rotary().data, widget_on(open_page(PAGE), "rotary")
    for distance, position in [(0, 5), (7, 0), (24, 24)]:
        slide(widget, "distance", distance)
        slide(widget, "position", position)
        wanted = (torch.tensor(data["q"][distance]) * torch.tensor(data["k"][0])).sum().item()
        assert score(widget) == pytest.approx(wanted, abs=0.0051)


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "rotary")
