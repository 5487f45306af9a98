"""Finds races in shared memory, reads of what nothing wrote, and reads of unfinished copies.

Memory is watched in cells as wide as the kernel's narrowest access. Two accesses to a cell race
when one changes it and no barrier lies between them: `__syncthreads` for any two threads of a
block, `__syncwarp` for two of one warp. Storing the bits that a cell already holds changes nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from warpup.hardware.cards import WARP_SIZE
from warpup.simulator.batch import BlockBatch, index3, restrict
from warpup.simulator.faults import KernelFault, SourceLine
from warpup.simulator.values import Array

THREAD_BITS = 10
LAST_THREAD = 2**THREAD_BITS - 1
LINE_BITS = 16
IN_FLIGHT = np.iinfo(np.int64).max
MAX_UNFILED_READS = 256
ADVICE = "with no barrier between the two. Put __syncthreads() between them."


def race(batch: BlockBatch, problem: str, at: tuple[int, int], rival: SourceLine) -> NoReturn:
    """Fault in this block and thread, quoting the other thread's line too."""
    block = index3(batch.block_ids[at[0]], batch.grid)
    raise KernelFault(problem, batch.step.line, block, batch.thread_name(at[1]), rival)


@dataclass
class Access:
    """Flat arrays, with an entry for each cell that each active thread touches."""

    cell: Array
    block: Array
    thread: Array
    block_synced: Array
    warp_synced: Array
    line: int  # an index into RaceDetector.lines

    def only(self, chosen: Array) -> "Access":
        who = (self.cell[chosen], self.block[chosen], self.thread[chosen])
        return Access(*who, self.block_synced[chosen], self.warp_synced[chosen], self.line)


class Touches:
    """The highest and lowest thread to touch each cell since a block barrier, and since any."""

    def __init__(self, cells: int) -> None:
        # Each key is a barrier time, a thread and its line, so a later interval outranks the rest.
        self.keys = np.zeros((4, cells), np.int64)

    def note(self, access: Access) -> None:
        row = iter(self.keys)
        for time in (access.block_synced, access.warp_synced):
            for thread in (access.thread, LAST_THREAD - access.thread):
                key = (time << THREAD_BITS | thread) << LINE_BITS | access.line
                np.maximum.at(next(row), access.cell, key)

    def rivals(self, access: Access, *, unless_shared: bool = False) -> Array:
        """For each entry, a thread whose touch no barrier puts before it, or -1. The low
        LINE_BITS are the line of that touch.

        With `unless_shared`, a thread that may be among those who touched the cell has no rival.
        """
        recent = self.keys[0].take(access.cell) >> THREAD_BITS + LINE_BITS == access.block_synced
        if not recent.any():
            return np.full(len(recent), -1)
        keys, line = np.divmod(self.keys.take(access.cell, axis=1), 2**LINE_BITS)
        who, me = keys & LAST_THREAD, access.thread
        who[1::2] = LAST_THREAD - who[1::2]
        other_warp = who[:2] // WARP_SIZE != me // WARP_SIZE
        unsynced = (who[2:] != me) & (keys[2:] >> THREAD_BITS >= access.warp_synced)
        racing = np.concatenate([other_warp, unsynced]) & recent
        rival = np.where(racing, who << LINE_BITS | line, -1).max(axis=0)
        if unless_shared:
            warp, (high, low) = me // WARP_SIZE, who[:2]
            spans_warps = (low // WARP_SIZE <= warp) & (warp <= high // WARP_SIZE)
            rival[(low <= me) & (me <= high) | spans_warps & other_warp.any(axis=0)] = -1
        return np.asarray(rival)


class RaceDetector:
    def __init__(self, batch: BlockBatch, cells: int, describe: Callable[[int], str]) -> None:
        self.batch = batch
        self.describe = describe  # a cell, in the reader's terms
        self.written = np.zeros(cells, np.int64)  # the block's barrier time then; 0 for never
        self.reads, self.writes, self.atomics = Touches(cells), Touches(cells), Touches(cells)
        self.lines: dict[SourceLine, int] = {}
        # Most reads meet a barrier before any store, so they are filed only when a store comes.
        self.unfiled: list[tuple[Array, int, Array | None, Array, Array, int]] = []
        self.committed = np.zeros(batch.shape, np.int64)  # each thread's groups of copies
        self.copies: list[tuple[Access, Array]] = []  # in flight, with the group of each entry

    def _line(self) -> int:
        return self.lines.setdefault(self.batch.step.line, len(self.lines))

    def _access(
        self,
        row: Array,
        span: int,
        mask: Array | None,
        block_synced: Array,
        warp_synced: Array,
        line: int,
    ) -> Access:
        """`row` counts in units of `span` cells."""
        batch = self.batch
        cell = (batch.select(row, mask)[:, None] * span + np.arange(span)).reshape(-1)
        rest = (batch.block_index, batch.thread_index, block_synced, warp_synced)
        block, thread, *times = (batch.select(array, mask).repeat(span) for array in rest)
        return Access(cell, block, thread, times[0], times[1], line)

    def _now(self, row: Array, span: int, mask: Array | None) -> Access:
        batch = self.batch
        return self._access(row, span, mask, batch.block_synced, batch.warp_synced, self._line())

    def _fault(
        self, access: Access, entry: int, problem: str, rival: SourceLine | None = None
    ) -> NoReturn:
        problem = problem.replace("{cell}", self.describe(int(access.cell[entry])))
        at = (access.block[entry], access.thread[entry])
        if rival:
            race(self.batch, problem, at, rival)
        self.batch.fault(problem, at)

    def _check(
        self, access: Access, touches: Touches, mine: str, theirs: str, unless_shared: bool = False
    ) -> None:
        rival = touches.rivals(access, unless_shared=unless_shared)
        if (rival >= 0).any():
            entry = int((rival >= 0).argmax())
            thread, index = divmod(int(rival[entry]), 2**LINE_BITS)
            line = list(self.lines)[index]
            self._fault(
                access,
                entry,
                f"Race in shared memory: this thread {mine} {{cell}}, which thread "
                f"{self.batch.thread_name(thread)} {theirs} on line {line.number}, {ADVICE}",
                line,
            )

    def _check_ready(self, access: Access) -> None:
        written = self.written[access.cell]
        if (written == IN_FLIGHT).any():
            self._fault(
                access,
                int(written.argmax()),
                "Unfinished copy: {cell} is read while a cp.async may still be filling it. Commit "
                "the copy, wait for its group, and then put a barrier before other threads read.",
            )
        if not written.all():
            self._fault(
                access,
                int(written.argmin()),
                "Read of shared memory that nothing wrote: {cell}. Shared memory starts with "
                "whatever the last block left there. Check the index, and that the store comes "
                "first, with a barrier after it.",
            )

    def load(self, row: Array, span: int, mask: Array | None) -> None:
        batch = self.batch
        written = self.written.reshape(-1, span).take(row, axis=0)
        settled = (written > 0) & (written < batch.block_synced[..., None])
        if not settled.all() and (recent := restrict(np.asarray(~settled.all(axis=2)), mask)).any():
            access = self._now(row, span, recent)
            self._check_ready(access)
            self._check(access, self.writes, "reads", "writes", unless_shared=True)
            self._check(access, self.atomics, "reads", "updates atomically")
        self.unfiled.append((row, span, mask, batch.block_synced, batch.warp_synced, self._line()))
        if len(self.unfiled) > MAX_UNFILED_READS:
            self._file_reads(MAX_UNFILED_READS // 2)

    def _file_reads(self, count: int | None = None) -> None:
        for row, span, mask, block_synced, warp_synced, line in self.unfiled[:count]:
            mask = restrict(block_synced == self.batch.block_synced, mask)
            if mask.any():
                self.reads.note(self._access(row, span, mask, block_synced, warp_synced, line))
        del self.unfiled[:count]

    def _check_change(self, access: Access) -> None:
        self._file_reads()
        self._check(access, self.reads, "overwrites", "reads")
        self._check(access, self.writes, "overwrites", "writes")

    def store(
        self, row: Array, span: int, mask: Array | None, changes: Array, lost: Array, *, copy: bool
    ) -> None:
        """For each entry: `changes` if it differs from the cell's old bits, and `lost` if another
        thread's value was kept. `copy` marks a cp.async, which lands at a later wait."""
        access = self._now(row, span, mask)
        if lost.any():
            entry = int(lost.argmax())
            winner = access.thread[(access.cell == access.cell[entry]) & ~lost][-1]
            self._fault(
                access,
                entry,
                f"Race in shared memory: thread {self.batch.thread_name(winner)} stores "
                "a different value to {cell} at the same time. Give each element to one thread, "
                "or combine the values with an atomic.",
                self.batch.step.line,
            )
        written = self.written[access.cell]
        changes = changes | (written == 0)
        changed = access if changes.all() else access.only(changes)
        self._check_change(changed)
        self._check(changed, self.atomics, "overwrites", "updates atomically")
        if copy:
            self.written[access.cell] = IN_FLIGHT
            self.copies.append((access, self.committed[access.block, access.thread]))
            return
        self.writes.keys[:, changed.cell] = 0
        self._note_write(access.only(changes | (written == access.block_synced)))

    def _note_write(self, access: Access) -> None:
        self.written[access.cell] = access.block_synced
        self.writes.note(access)

    def atomic(self, row: Array, span: int, mask: Array | None) -> None:
        access = self._now(row, span, mask)
        self._check_ready(access)
        self._check(access, self.writes, "updates", "writes", unless_shared=True)
        self.written[access.cell] = access.block_synced
        self.atomics.note(access)

    def commit(self, mask: Array | None) -> None:
        self.committed = self.committed + (1 if mask is None else mask)

    def wait(self, newest: int, mask: Array | None) -> None:
        """Land the copies of these threads, but for each one's `newest` committed groups."""
        batch = self.batch
        landed_below = self.committed - newest
        if mask is not None:
            landed_below = np.where(mask, landed_below, 0)
        flying = []
        for access, group in self.copies:
            done = group < landed_below[access.block, access.thread]
            if not done.any():
                flying.append((access, group))
                continue
            if not done.all():
                flying.append((access.only(~done), group[~done]))
                access = access.only(done)
            access.block_synced = batch.block_synced[access.block, 0]
            access.warp_synced = batch.spread(batch.warp_synced)[access.block, access.thread]
            self._note_write(access)
        self.copies = flying
