"""The chapter's widgets."""

import pytest

from warpup.lessons.flash.widgets.online_softmax import OnlineSoftmax


def test_every_route_through_the_online_softmax_ends_at_the_exact_answer():
    data = OnlineSoftmax().data
    for run in data["runs"].values():
        for states in run["states"].values():
            assert states[-1]["acc"] / states[-1]["l"] == pytest.approx(data["exact"])
