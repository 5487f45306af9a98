"""How many blocks the sequences of one request share, in parallel sampling and in beam search."""

from random import Random

from warpup.hardware.rounding import ceil_div
from warpup.serving.memory import PagedMemory
from warpup.serving.requests import Request, Sequence
from warpup.serving.scheduler import Policy, Scheduler
from warpup.serving.traces import Trace


def blocks_saved(
    trace: Trace, width: int, *, beams: bool = False, block_size: int = 16, seed: int = 0
) -> float:
    """One less the blocks in use over the blocks in all the tables, each summed over every step.

    Each request forks into `width` sequences, which all run to its output length. With `beams`,
    each new beam then draws its parent uniformly from the old ones, at every step. That stands in
    for a model's scores. Real beams can stay apart for longer, and then save less.
    """
    random, used, listed = Random(seed), 0, 0
    for arrival in trace.requests:
        num_blocks = width * ceil_div(arrival.prompt + arrival.output, block_size)
        memory = PagedMemory(num_blocks, block_size, prefix_cache=False)
        scheduler = Scheduler(memory, Policy("continuous"))
        scheduler.add(Request([0] * arrival.prompt, arrival.output, width))
        for _ in range(arrival.output):
            old = scheduler.advance(scheduler.schedule())
            used += num_blocks - len(memory.pool.free)
            listed += width * len(old[0].table)
            parents = random.choices(old, k=width) if beams or len(old) < width else old
            _continue(scheduler, old, parents)
    return 1 - used / listed


def _continue(scheduler: Scheduler, old: list[Sequence], parents: list[Sequence]) -> None:
    """A sequence's first child takes its place, others are forks, and one with no child ends."""
    children: list[Sequence] = []
    for parent in parents:
        children.append(scheduler.fork(parent) if parent in children else parent)
    for sequence in old:
        if sequence not in children:
            scheduler.finish(sequence)
    for child in children:
        child.tokens.append(0)
