"""The score that the rotary widget adds up in the browser, against the kernel's output."""

import pytest
import torch

from warpup.lessons.layers.widgets.rotary import Rotary


@pytest.mark.parametrize("distance", [0, 7, 24])
def test_moving_both_tokens_turns_the_arrows_and_keeps_the_score(open_page, distance):
    data = Rotary().data
    score = (torch.tensor(data["q"][distance]) * torch.tensor(data["k"][0])).sum().item()
    widget = open_page("chapters/serving/layers.html").locator('[data-widget="rotary"]')
    widget.locator('[data-control="distance"] [type=range]').fill(str(distance))
    arrows = set()
    for position in (0, 5, 24):
        widget.locator('[data-control="position"] [type=range]').fill(str(position))
        shown = widget.locator(".wu-say strong").inner_text().replace("\N{MINUS SIGN}", "-")
        assert float(shown) == pytest.approx(score, abs=0.0051)
        arrows.add(widget.locator("path.wu-q").first.get_attribute("d"))
    assert len(arrows) == 3
