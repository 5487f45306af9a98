"""The rotary widget's arrows."""

import pytest
import torch

from warpup.lessons.layers.widgets.rotary import KEY, QUERY, Rotary


@pytest.fixture(scope="module")
def data():
    return Rotary().data


@pytest.mark.parametrize(("name", "features"), [("q", QUERY), ("k", KEY)])
def test_each_pair_turns_at_its_own_rate(data, name, features):
    arrows = torch.view_as_complex(torch.tensor(data[name]))
    angles = torch.arange(len(arrows))[:, None] * torch.tensor(data["frequencies"])
    wanted = torch.complex(*torch.tensor(features).chunk(2)) * torch.exp(1j * angles)
    torch.testing.assert_close(arrows, wanted)


def test_a_score_depends_on_the_distance_alone_and_fits_the_axis(data):
    scores = torch.tensor(data["q"]).flatten(1) @ torch.tensor(data["k"]).flatten(1).T
    torch.testing.assert_close(scores[1:, 1:], scores[:-1, :-1])
    shown = scores[: data["farthest"] + 1, 0]
    assert -1 < shown.min() < 0 < 2 < shown.max() < 3
