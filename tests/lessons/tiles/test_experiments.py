"""The compile grid behind the tile widget."""

import pytest

from warpup.lessons.tiles.experiments import ARCHS, build, tile_settings
from warpup.measure import recordings
from warpup.measure.recordings import Machine


@pytest.mark.parametrize("arch", ARCHS)
def test_points_of_the_compile_grid_recompile_to_what_was_recorded(arch):
    recording = recordings.load("tile-builds")
    if recording.machine.compilers != Machine.here(gpu=False).compilers:
        pytest.skip("another version of the compilers makes other code")
    settings = tile_settings(arch)
    assert len(recording.where(arch=arch)) == 6 * len(settings)
    for head_size, mask, tiles in [(64, "window", settings[1]), (128, "causal", settings[6])]:
        assert build(arch, head_size, mask, tiles) in recording.rows
