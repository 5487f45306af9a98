"""The exercises of "PagedAttention"."""

from pathlib import Path
from typing import Any

import torch

from warpup.hardware.rounding import ceil_div
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.serving.blocks import BlockPool
from warpup.serving.memory import PagedMemory
from warpup.serving.requests import Request
from warpup.serving.scheduler import Policy, Scheduler

HERE = Path(__file__).parent


def _blocks_of_four_samples() -> int:
    memory = PagedMemory(64, 16, prefix_cache=False)
    scheduler = Scheduler(memory, Policy())
    scheduler.add(request := Request([0] * 100, 31, width=4))
    (first,) = scheduler.advance(scheduler.schedule())
    for _ in range(3):
        scheduler.fork(first)
    for _ in range(30):
        for sequence in request.sequences:
            sequence.tokens.append(0)
        scheduler.advance(scheduler.schedule())
    return memory.pool.size - len(memory.pool.free)


def _run_unpage(kernel: Any, trial: Trial, length: int, block_size: int) -> None:
    count, D, BLOCK_N = ceil_div(length, block_size), 16, 32
    values, blocks = torch.randn(count + 3, block_size, D), torch.randperm(count + 3)[:count]
    cache, table = trial.input("cache", values), trial.input("table", blocks.int())
    out = trial.output(length, D)
    kernel[(ceil_div(length, BLOCK_N),)](cache, table, out, length, D, block_size, BLOCK_N)
    trial.expect("out", out, values[blocks].flatten(0, 1)[:length], ulps=0)


def _run_roll_back(roll_back: Any, trial: Trial, length: int, shared_blocks: int) -> None:
    """The sequence has five blocks of 4, and a twin shares the first few."""
    theirs, pool = BlockPool(8), BlockPool(8)
    for each in (theirs, pool):
        each.release(each.allocate(8))  # which reverses the order of the blocks
        table = each.allocate(5)
        each.share(table[:shared_blocks])
    keep = ceil_div(length, 4)
    wanted = table[:keep]
    pool.release(table[keep:])
    roll_back(table, length, 4, theirs.owners, theirs.free)
    trial.require(table == wanted, f"The table is {table}, and should be {wanted}.")
    trial.expect("owners", torch.tensor(theirs.owners), torch.tensor(pool.owners))
    got, free = sorted(theirs.free), sorted(pool.free)
    trial.require(got == free, f"The free blocks are {got}, and should be {free}.")


EXERCISES = [
    Prediction(
        name="four-samples-blocks",
        title="Count the blocks",
        compute=_blocks_of_four_samples,
        unit="blocks",
        hints=["How many of the prompt's blocks are full? What becomes of the one that is not?"],
        explanation=r"""The prompt fills 6 blocks, which stay shared, and 4 slots of a seventh. A
        sample's 130 tokens need 9 blocks, so each has 3 of its own, starting with its version of
        that seventh: $6 + 4 \times 3$. Without sharing there would be 36.""",
    ),
    Coding(
        name="unpage",
        title="Read through a table",
        file=HERE / "unpage.py",
        function="unpage_kernel",
        run=_run_unpage,
        cases=[
            {"length": 64, "block_size": 16},
            {"length": 70, "block_size": 5},
            {"length": 100, "block_size": 64},
            {"length": 3, "block_size": 1},
        ],
        wrong=[
            Wrong(
                {"tokens % BLOCK_SIZE": "tl.arange(0, BLOCK_N) % BLOCK_SIZE"}, says="length = 70"
            ),
            Wrong({", mask=real, other=0": ""}, says="Out of bounds"),
            Wrong({"blocks * BLOCK_SIZE": "blocks"}, says="It should be"),
        ],
        hints=[
            "Every lane looks up its own block, so one `tl.load` takes a vector of addresses.",
            "The table ends where the sequence does. Which lanes must not read it?",
        ],
        explanation="""Each token finds its own block, so a tile may cover many blocks or a part of
        one, and neither size need divide the other. The load from the table needs the mask as much
        as the load from the cache does.""",
    ),
    Coding(
        name="roll-back",
        title="Take tokens back",
        file=HERE / "roll_back.py",
        function="roll_back",
        run=_run_roll_back,
        cases=[
            {"length": 8, "shared_blocks": 0},
            {"length": 9, "shared_blocks": 0},
            {"length": 3, "shared_blocks": 3},
            {"length": 18, "shared_blocks": 5},
            {"length": 0, "shared_blocks": 2},
        ],
        wrong=[
            Wrong({"(length + block_size - 1)": "length"}, says="The table is"),
            Wrong({"(length + block_size - 1)": "(length + block_size)"}, says="length = 8"),
            Wrong({"owners[block] == 0": "True"}, says="The free blocks are"),
            Wrong({"owners[block] -= 1": "owners[block] = 0"}, says="owners["),
        ],
        hints=[
            "Nine tokens in blocks of 4 need three blocks, and eight need two.",
            "A block that leaves this table may still be in another.",
        ],
        explanation="""Nothing is erased or copied. The rejected tokens in the last block lie past
        the sequence's length, where the kernel never looks. If that block is shared, the next
        append copies it, as it would after any fork.""",
    ),
    Prediction(
        name="swap-break-even",
        title="When does swapping pay?",
        compute=lambda: 2 * 819_200 / (2 * 13e9 / 200e12) / 1e9,
        unit="GB/s",
        tolerance=0.03,
        hints=["Find the time to recompute one token. In that time its bytes must cross twice."],
        explanation=r"""A token takes $2 \times 13 \times 10^9 / (200 \times 10^{12})$ s, or 130 µs,
        to recompute, and 1.64 MB must cross the link in that time. The length cancels, as long as
        attention is a small part of the prefill. An A100's link peaks at 32 GB/s, so swapping wins
        only if its copies are large enough to reach a good part of that.""",
    ),
]
