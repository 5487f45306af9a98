"""The two widgets of "Swizzles and pipelines", and its table of what fits on an SM."""

from itertools import pairwise, product

import pytest

from warpup.lessons.swizzles.cells import room_table
from warpup.lessons.swizzles.kernels import KERNELS
from warpup.lessons.swizzles.widgets.copy_timeline import BLOCKS, COMPUTE, COPIES, TILES, schedule
from warpup.lessons.swizzles.widgets.operand_banks import OperandBanks

PLACES = {
    "plain": lambda row, piece, pieces: row * pieces + piece,
    "padded": lambda row, piece, pieces: row * (pieces + 1) + piece,
    "swizzled": lambda row, piece, pieces: row * pieces + (piece ^ row % 8),
}
WANTED = {  # each lane's row and piece, within a square of 16 keys and 16 features
    "K": [(lane // 16 * 8 + lane % 8, lane // 8 % 2) for lane in range(32)],
    "V": [(lane % 16, lane // 16) for lane in range(32)],
}


@pytest.fixture(scope="module")
def tiles():
    return OperandBanks().data["tiles"]


@pytest.mark.parametrize(("layout", "size", "keys"), list(product(PLACES, (64, 128), (32, 64))))
def test_the_traced_addresses_are_the_chapters_formulas(tiles, layout, size, keys):
    tile = tiles[layout][str(size)][str(keys)]
    for operand, wanted in WANTED.items():
        squares = [(each["key"], each["feature"]) for each in tile[operand]]
        assert squares == list(product(range(0, keys, 16), range(0, size, 16)))
        for each in tile[operand]:
            first = each["feature"] // 8
            assert each["places"] == [PLACES[layout](r, first + c, size // 8) for r, c in wanted]
            assert len(each["passes"]) == (32 if layout == "plain" else 4)

    passes = sum(-(-end // keys) for end in (64, 128, 150))  # of the three blocks
    drawn = sum(len(each["passes"]) for operand in WANTED for each in tile[operand])
    assert tile["simulated"] == tile["counted"] == 4 * passes * drawn


@pytest.mark.parametrize("buffers", [1, 2])
def test_a_schedule_reads_only_what_has_landed_and_overwrites_nothing_in_use(buffers):
    for blocks, copy in product(BLOCKS, COPIES):
        plan = schedule(blocks, buffers, copy)
        assert all(b.compute_start >= a.compute_start + COMPUTE for a, b in pairwise(plan))
        assert all(each.compute_start >= each.copy_start + copy for each in plan)
        for block in range(blocks):
            own = [each for each in plan if each.block == block]
            assert [each.tile for each in own] == list(range(TILES))
            for old, new in zip(own, own[buffers:], strict=False):
                assert new.copy_start >= old.compute_start + COMPUTE


@pytest.mark.parametrize("copy", COPIES)
def test_one_buffer_adds_the_times_and_two_take_the_longer(copy):
    def period(blocks, buffers):
        plan = schedule(blocks, buffers, copy)
        return plan[-1].compute_start - plan[-1 - blocks].compute_start

    assert period(1, 1) == copy + COMPUTE
    assert period(1, 2) == max(copy, COMPUTE)
    assert (period(2, 1) == period(2, 2)) == (copy <= COMPUTE)


def test_on_a_t4_only_the_swizzle_leaves_room_for_a_second_block():
    kernels = [
        KERNELS["ldmatrix"].with_settings(PAD=8),
        *map(KERNELS.get, ("swizzled", "pipelined")),
    ]
    text = room_table(*(kernel.with_settings(D=128) for kernel in kernels), arch="sm_75").text
    assert "shared KB | 34 | 32 | 64\nblocks an SM | 1 | 2 | 1" in text
