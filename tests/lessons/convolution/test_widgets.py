"""The picture of a convolution's loads agrees with what the compiled kernels do."""

from collections import Counter

import pytest

from warpup.basics.launching import STEPS
from warpup.lessons.convolution.widgets.input_reuse import DRAWN, TAPS, InputReuse, simulated, uses


@pytest.mark.parametrize("step", STEPS["conv1d"])
def test_every_output_uses_its_own_window(step):
    drawn = sorted((use.output, use.input) for use in uses(step) if use.source != "spare")
    assert drawn == [(i, i + k) for i in range(DRAWN) for k in range(TAPS)]


@pytest.mark.parametrize("step", STEPS["conv1d"])
def test_the_drawn_loads_are_the_simulated_ones(step):
    drawn, counted = Counter(use.source for use in uses(step)), simulated(step)
    not_in_the_band = {"naive": TAPS, "shared": 1}.get(step, 0)  # the weights; the tile's copy
    loads = (drawn["global"] + drawn["spare"]) / DRAWN + not_in_the_band
    assert counted["global"] == pytest.approx(loads, abs=0.15)  # a halo's partial warp counts whole
    assert counted["shared"] == drawn["shared"] / DRAWN


def test_the_caches_leave_every_step_at_the_algorithms_intensity():
    steps = InputReuse().data["steps"]
    assert list(steps) == list(STEPS["conv1d"])
    assert steps["naive"]["intensity"]["requested"] == pytest.approx(32 * 2 * TAPS / (92 * 32))
    for step in steps.values():
        assert step["intensity"]["dram"] == pytest.approx(TAPS / 4, rel=0.1)


def test_an_unknown_step_is_named():
    with pytest.raises(ValueError, match=r"one of naive, .*'tiled'"):
        InputReuse("tiled")
