"""What the turned tile works out in the browser, against the simulator."""

import pytest
import torch

import warpup
from warpup.basics import transpose

PAGE = "chapters/machine/transpose.html"


@pytest.mark.parametrize(("which", "step"), [(0, "naive"), (0, "tiled"), (1, "swizzled")])
def test_the_turned_tile_counts_the_sectors_of_its_kernel(open_page, which, step):
    widget = open_page(PAGE).locator('[data-widget="turned_tile"]').nth(which)
    widget.locator(f'input[value="{step}"]').check()
    with warpup.simulate("sm_80") as profile:
        transpose(torch.randn(32, 32), step=step)
    assert f"Load: {profile.global_load_sectors // 32} sectors" in widget.inner_text()
    assert f"Store: {profile.global_store_sectors // 32} sectors" in widget.inner_text()


@pytest.mark.parametrize(("step", "bank"), [("tiled", 13), ("padded", 16), ("swizzled", 14)])
def test_the_turned_tile_follows_one_element(open_page, step, bank):
    widget = open_page(PAGE).locator('[data-widget="turned_tile"]').nth(1)
    widget.locator(f'input[value="{step}"]').check()
    assert widget.locator(".wu-say").inner_text() == (
        f"Lane 13 of warp 3 loads x[3][13] and leaves it in bank {bank}. "
        "Lane 3 of warp 5 picks it up, and stores it to y[13][3]."
    )
