"""The split-KV widget's arithmetic, against the kernel that it describes."""

import pytest
import torch

import warpup
from warpup.lessons.decode.steps import split as step
from warpup.lessons.decode.widgets.split_kv import Fit, SplitKV, launch
from warpup.ops.paged.reference import contiguous, random_inputs
from warpup.ops.tiles import Tiles


@pytest.mark.parametrize(("length", "splits"), [(70, 4), (600, 8), (512, 17), (128, 2)])
def test_the_splits_have_the_keys_that_the_kernel_gives_them(length, splits, monkeypatch):
    q, k, v, kv_lens = contiguous(random_inputs([length], heads=1, kv_heads=1))
    monkeypatch.setattr(step, "merge", lambda parts, lse, dtype: lse)
    with warpup.simulate("sm_80"):
        lse = step.split(torch.zeros_like(q), k, v, kv_lens, splits)
        share, used, _, _ = launch(Fit(132, 3, Tiles.starter(q).n), 1, length, splits)
    keys = lse.exp().round().flatten().tolist()  # with a query of zeros, every key adds 1
    assert keys == [share] * (used - 1) + [length - share * (used - 1)] + [0] * (splits - used)


def test_the_widget_shows_what_the_chapter_says():
    cards = SplitKV().data["cards"]
    launches = cards["H100"]["launches"]
    counts = {splits: launches[f"1 32768 {splits}"][2:] for splits in (1, 17, 64)}
    assert counts == {1: (8, 1), 17: (136, 1), 64: (512, 2)}
    assert launches["1 512 64"].used == 8
    assert all(card["resident"] >= 1 for card in cards.values())
    assert set(cards["H100"]["speeds"]) == {"1 x 32768", "64 x 4096"}
