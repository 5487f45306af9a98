"""The block-table widget's frames, and the check of the reader's pool."""

from collections import Counter
from types import SimpleNamespace

import pytest

from warpup.lessons.paged.cells import compare_with_engine
from warpup.lessons.paged.widgets.block_frames import FREE, NEVER, SLOTS, TOKEN, Run
from warpup.lessons.paged.widgets.block_tables import BLOCK_SIZES, SCENARIOS, BlockTables
from warpup.serving.blocks import BlockPool


def frames(name, size=4):
    return list(Run(SCENARIOS[name], size).frames())


def running(frame):
    return [one for one in frame["sequences"].values() if one["state"] == "running"]


@pytest.mark.parametrize("size", BLOCK_SIZES)
@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "reserved"])
def test_paged_frames_show_the_pool_as_it_is(name, size):
    run = Run(SCENARIOS[name], size)
    for frame in run.frames():
        owners = Counter(block for one in running(frame) for block in one["table"])
        assert [owners[block] for block in range(SLOTS // size)] == run.memory.pool.owners
        assert frame["slots"].count(FREE) == size * len(run.memory.pool.free)
        for one in running(frame):
            uses = "".join(frame["slots"][block * size :][:size] for block in one["table"])
            assert uses.count(TOKEN) == one["tokens"] > len(uses) - size
    assert not any(run.memory.pool.owners)


def test_a_reservation_waits_beside_enough_free_slots():
    reserved, paged = frames("reserved"), frames("paged")
    frame = reserved[SCENARIOS["reserved"].opening]
    assert frame["sequences"]["D"]["state"] == "waiting"
    assert (frame["slots"].count(FREE), frame["slots"].count(NEVER)) == (32, 6)
    assert "D starts" in reserved[8]["events"][-1]
    assert (len(running(paged[0])), len(paged), len(reserved)) == (4, 10, 14)


def test_the_last_owner_keeps_a_shared_block():
    forked, written = frames("samples")[1:3]
    assert [one["table"] for one in running(forked)] == [[0, 1, 2]] * 3
    assert [one["table"] for one in running(written)] == [[0, 1, 3], [0, 1, 4], [0, 1, 2]]
    assert [event[0] for event in written["events"] if "copies it" in event] == ["A", "B"]


def test_beams_come_to_share_blocks_of_the_answer():
    tables = [one["table"] for one in running(frames("beams")[-1])]
    assert len({table[2] for table in tables}) == 1


@pytest.mark.parametrize(("name", "state"), [("recompute", "waiting"), ("swap", "swapped")])
def test_the_newest_is_preempted_and_returns(name, state):
    run, opening = frames(name), SCENARIOS[name].opening
    assert FREE not in run[opening - 1]["slots"]
    assert run[opening]["sequences"]["C"]["state"] == state
    assert run[10]["sequences"]["C"]["state"] == "running"
    assert run[10]["events"][0] == "B has finished, which frees blocks 4, 5, 6, 7, 13, 14."


def test_an_unknown_scenario_is_named():
    with pytest.raises(ValueError, match=r"one of reserved, paged.*got 'pages'"):
        BlockTables("pages")


def compare(*, copies=True, counts=True):
    def append(pool, sequence, word):
        if sequence.length % 4 == 0:
            sequence.table += pool.allocate(1)
        elif copies and pool.owners[shared := sequence.table[-1]] > 1:
            sequence.table[-1:] = pool.allocate(1)
            pool.release([shared])
        sequence.length += 1

    def fork(pool, sequence):
        table = pool.share(sequence.table) if counts else sequence.table.copy()
        return SimpleNamespace(table=table, length=sequence.length)

    return compare_with_engine(
        lambda blocks, size: BlockPool(blocks),
        lambda: SimpleNamespace(table=[], length=0),
        append,
        fork,
        lambda pool, sequence: pool.release(sequence.table),
    )


def test_the_comparison_with_the_engine_finds_each_mistake():
    assert compare().startswith("The same tables")
    with pytest.raises(AssertionError, match=r"\(append\), a table is"):
        compare(copies=False)
    with pytest.raises(AssertionError, match=r"\(fork\), block \d+ counts 1 owners, not 2"):
        compare(counts=False)
