"""The widgets of "The GPU"."""

from warpup.hardware.cards import ARCHITECTURES
from warpup.lessons.gpu.widgets.block_placement import seats
from warpup.lessons.gpu.widgets.block_waves import BlockWaves
from warpup.lessons.gpu.widgets.chip_explorer import NAMES, ChipExplorer


def test_each_chip_is_drawn_with_its_own_sms_and_describes_every_part():
    cards = ChipExplorer().data["cards"]
    for arch in (ARCHITECTURES[name] for name in ("sm_75", "sm_80", "sm_90")):
        card = cards[arch.card]
        assert 2 * sum(card["tpcs"]) == arch.sms
        assert set(card["text"]) == set(NAMES)
        assert card["l1_and_shared_kb"] * 1024 > arch.shared_per_sm


def test_the_chapters_example_of_occupancy():
    fit = BlockWaves().data["cards"]["H100"]["fits"]["256 64 16"]
    assert fit == {"blocks": 4, "warps": 32, "fraction": 0.5, "limit": "registers"}


def test_a_block_takes_the_seat_that_came_free():
    sm, start, end = [0, 0, 1, 0, 0], [0, 0, 0, 49, 100], [100, 50, 100, 150, 200]
    assert seats(sm, start, end) == [0, 1, 0, 1, 0]
