"""The tile widget's arithmetic agrees with what the compiled kernels do."""

import pytest
import torch

import warpup
from warpup.basics import matmul
from warpup.lessons.matmul.widgets.tile_intensity import intensity, tiling


@pytest.mark.parametrize(("step", "block", "thread"), [("tiled", 32, 1), ("registers", 128, 8)])
def test_the_formulas_give_the_simulated_counts(step, block, thread):
    M, N, K = 256, 128, 32
    with warpup.simulate("sm_80") as profile:
        matmul(torch.ones(M, K), torch.ones(K, N), step=step)
    assert intensity(block, block) == 2 * M * N * K / (32 * profile.global_load_sectors)
    found = tiling(block, block, thread, thread)
    assert found["reuse"] == M * N * K / (32 * profile.shared_load_wavefronts)
    assert not found["problem"]


@pytest.mark.parametrize(
    ("sides", "words"),
    [
        ((64, 64, 1, 1), "4,096 threads"),
        ((128, 128, 16, 16), "288 registers"),
        ((256, 256, 8, 8), "81,920 registers"),
        ((32, 32, 8, 8), "16 of a warp's 32"),
    ],
)
def test_an_unusable_tiling_says_why(sides, words):
    assert words in tiling(*sides)["problem"]
