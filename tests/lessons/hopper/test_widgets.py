"""The models behind the Hopper timeline, and the chapter's cells that need no Hopper card."""

import math
from itertools import pairwise

import pytest
import torch

from warpup.lessons.catalogue import figure
from warpup.lessons.hopper import cells as hopper
from warpup.lessons.hopper import schedule
from warpup.lessons.hopper.experiments import SETTINGS, passes
from warpup.lessons.hopper.kernels import STEPS
from warpup.lessons.hopper.lost_bets import lost_bets, share_lost
from warpup.lessons.hopper.widgets.hopper_timeline import HopperTimeline

SIZES = sorted({setting[:3] for setting in SETTINGS})


@pytest.mark.parametrize(("head_size", "consumers", "stages"), SIZES)
def test_the_timeline_shares_no_unit_and_overwrites_no_slot(head_size, consumers, stages):
    spans = schedule.timeline(head_size, consumers, stages, 10)
    for kinds in (("QK", "PV"), ("softmax",)):
        using = sorted((s.start, s.end) for s in spans if s.kind in kinds)
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(using))
    copies = {(s.kind, s.tile): s for s in spans if s.lane < 0}
    for product in (s for s in spans if s.kind in ("QK", "PV")):
        kind = "K" if product.kind == "QK" else "V"
        assert copies[kind, product.tile].end <= product.start
        if refill := copies.get((kind, product.tile + stages)):
            assert refill.lane == copies[kind, product.tile].lane
            assert refill.start >= product.end


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("section", [1, 8, 64])
def test_every_order_does_all_the_work(section, dynamic):
    costs = schedule.key_tiles(4096, 128, causal=True)
    assert costs == list(range(32, 0, -1))
    assert sum(schedule.spread(64, costs, section, dynamic=dynamic).finish) == 64 * (528 + 32)


def test_larger_sections_balance_better_and_read_more_heads():
    costs = schedule.key_tiles(4096, 128, causal=True)
    few, many = (schedule.spread(64, costs, section, dynamic=True) for section in (1, 64))
    assert max(many.finish) < max(few.finish)
    assert many.heads > 4 * few.heads


def test_every_setting_is_either_timed_or_explained(says):
    data = HopperTimeline().data
    untimed = sum("{} {} {} {}".format(*each) not in data["speeds"] for each in SETTINGS)
    says("chapters/attention/hopper", f"Of its {len(SETTINGS)} settings, {untimed} need more")
    for size, consumers, stages, order in SETTINGS:
        timed = f"{size} {consumers} {stages} {order}" in data["speeds"]
        assert timed != bool(data["inside"][f"{size} {consumers} {stages}"].get("impossible"))


def test_a_pass_is_counted_as_in_the_chapter():
    assert passes("causal") == 256
    cycles = int(figure("hopper-counters.causal.optimistic.pass").replace(",", ""))
    assert cycles > 2048  # the tensor cores' floor


@pytest.mark.parametrize(("jump", "lost"), [(0, 0), (9, 0), (11, 1), (200, 1)])
def test_a_bet_is_lost_when_a_lanes_32_weights_pass_the_limit(jump, lost):
    scores = torch.zeros(3, 256, 256)
    scores[:, 128:, 128:] = jump
    assert share_lost(scores) == lost


def test_a_lost_bet_raises_the_maximum_for_the_tiles_after_it():
    scores = torch.zeros(1, 384, 384)
    scores[..., 128:] = 20
    future = torch.ones(384, 384, dtype=torch.bool).triu(1)
    assert share_lost(scores.masked_fill(future, -math.inf)) == 16 / (16 + 8)


@pytest.mark.model
def test_a_text_of_one_tile_makes_no_bet():
    with pytest.raises(ValueError, match="needs 256 tokens or more"):
        lost_bets("Too short.")


def test_the_sass_starts_both_products_before_it_waits(capsys):
    hopper.loop_outline(STEPS["overlapped"])
    lines = capsys.readouterr().out.splitlines()
    assert lines.index("start a wgmma (16 times)") < lines.index("wait for wgmmas")


def test_on_another_card_a_check_says_that_nothing_ran(monkeypatch, capsys):
    monkeypatch.setenv("WARPUP_SIMULATE", "sm_75")
    hopper.check_kernel(STEPS["wgmma"])
    assert "Not run" in capsys.readouterr().out
    assert "Recorded on NVIDIA H100" in hopper.hopper_timings(STEPS["wgmma"]).text
