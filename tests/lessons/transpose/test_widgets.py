"""The picture of the turned tile against the compiled kernels that it describes."""

import pytest
import torch

import warpup
from warpup.basics import transpose
from warpup.lessons.transpose.widgets.turned_tile import LAYOUTS, STEPS, TurnedTile


@pytest.mark.parametrize("step", LAYOUTS)
def test_a_layout_has_its_kernels_addresses_and_costs(step):
    drawn = TurnedTile(*STEPS).data["steps"][step]
    with warpup.simulate("sm_80") as profile:
        transpose(torch.randn(32, 32), step=step)
    assert profile.shared_store_wavefronts == 32 * drawn["write"]
    assert profile.shared_load_wavefronts == 32 * drawn["read"]

    sites = [site for site in profile.sites if site.space == "shared"]
    base = min(min(site.worst_addresses) for site in sites)
    rows = [tuple(row) for row in drawn["words"]]
    lines = {"store": rows, "load": list(zip(*rows, strict=True))}
    assert {site.op for site in sites} == set(lines)
    for site in sites:
        assert tuple((address - base) // 4 for address in site.worst_addresses) in lines[site.op]


@pytest.mark.parametrize("steps", [(), ("tiled",), ("tiled", "tiled"), ("tiled", "large")])
def test_steps_that_cannot_be_drawn_are_refused(steps):
    with pytest.raises(ValueError, match="two or more of naive, tiled"):
        TurnedTile(*steps)
