"""What the radix tree's widget and displays show, against the queue that they were given."""

import itertools

import pytest

from warpup.lessons.radix import cells as prefixes
from warpup.lessons.radix.widgets.radix_tree import POOLS, WINDOWS, WORKLOADS, RadixTree, frames
from warpup.serving.blocks import BlockPool
from warpup.serving.radix import RadixCache


def states(frame):
    """Each drawn box's state, by the text from the root to it."""
    texts, found = [], {}
    for row in frame["rows"]:
        text = texts[row["parent"]][: row["start"]] if row["start"] else ""
        for token, state, _ in row["cells"]:
            text += token
            assert text not in found
            found[text] = state
        texts.append(text)
    return found


@pytest.mark.parametrize(
    ("name", "pool", "window"), list(itertools.product(WORKLOADS, POOLS, WINDOWS.values()))
)
def test_each_picture_follows_from_the_one_before(name, pool, window):
    queue, before = WORKLOADS[name], set()
    run = frames(queue, pool, window)
    assert sorted(frame["request"] for frame in run) == list(range(len(queue)))
    for frame in run:
        drawn, served = states(frame), "".join(queue[frame["request"]])
        path = {served[: at + 1] for at in range(len(served))}
        kept = {text for text, state in drawn.items() if state != "evicted"}
        assert set(drawn) == before | path
        assert {text for text, state in drawn.items() if state == "reused"} == before & path
        assert frame["cached"] == len(before & path)
        assert len(kept) == pool - frame["free"] == min(pool, len(drawn))
        assert all(text[:-1] in kept for text in kept if len(text) > 1)
        before = kept


@pytest.mark.parametrize("name", WORKLOADS)
def test_longest_prefix_first_loses_nothing_to_the_smallest_pool(name):
    def hits(pool, order):
        return sum(frame["cached"] for frame in frames(WORKLOADS[name], pool, WINDOWS[order]))

    assert hits(POOLS[0], "longest prefix") == hits(1000, "arrival") == hits(POOLS[-1], "arrival")


def test_an_unknown_workload_is_refused():
    with pytest.raises(ValueError, match="one of chats, few-shot"):
        RadixTree("novels")


def test_a_tree_is_printed_with_its_blocks_and_users(capsys):
    cache = RadixCache(BlockPool(8), block_size=1)
    cache.unlock(cache.insert(cache.root, [5, 6, 7], cache.pool.allocate(3), 3))
    cache.insert(cache.root, [5, 8], cache.pool.allocate(2), 2)
    prefixes.show(cache.root)
    assert capsys.readouterr().out.splitlines() == [
        "root",
        "└─ 5  [0]  users: 1",
        "   ├─ 6 7  [1, 2]",
        "   └─ 8  [4]  users: 1",
    ]
