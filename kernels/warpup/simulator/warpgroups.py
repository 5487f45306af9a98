"""What a batch's warpgroups have under way, and the registers that they must leave alone.

A compiler may copy an accumulator that is still being written, since such moves vanish from the
machine code. So the mark follows moves, and any other use is the fault.
"""

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from warpup.hardware.cards import WARP_SIZE
from warpup.simulator.batch import NOBODY, BlockBatch
from warpup.simulator.dataflow import Dataflow, is_wgmma, registers
from warpup.simulator.faults import SourceLine
from warpup.simulator.operands import Action, Operands
from warpup.simulator.ptx import Instruction, Register
from warpup.simulator.queues import Queue
from warpup.simulator.values import Array, some

if TYPE_CHECKING:
    from warpup.simulator.program import Step

WARPGROUP = 4 * WARP_SIZE
_MOVES = ("mov", "selp")
_NEVER = np.zeros((1, 1), np.int64)


class Warpgroups:
    def __init__(self) -> None:
        self.queue = Queue(WARPGROUP)
        self.fenced = NOBODY  # since their last wait
        # For each register and thread, the stamp of the last wgmma to write it, and to read it.
        self.writing: dict[Register, Array] = {}
        self.reading: dict[Register, Array] = {}
        self.results: list[tuple[Array, Array]] = []  # the threads and bits of the last wgmmas
        self.asked: Array = _NEVER  # registers a thread, with setmaxnreg
        self.asked_on: SourceLine | None = None  # for more
        # For a warpgroup whose warps have parted, the instructions that each has still to run.
        self._owed: dict[tuple[int, int], list[list[Step]]] = {}

    def keep_together(self, batch: BlockBatch) -> None:
        """A warpgroup's warps may reach a wgmma instruction apart, but it must be the same one."""
        if batch.active is None and not self._owed:
            return
        lanes = batch.spread(batch.running)[:, : batch.shape[1] // WARPGROUP * WARPGROUP]
        warps = lanes[:, ::WARP_SIZE].reshape(len(lanes), -1, 4)
        for row, team in np.argwhere(warps.any(axis=2) & ~warps.all(axis=2)).tolist():
            self._owed.setdefault((row, team), [[], [], [], []])
        for (row, team), owed in [*self._owed.items()]:
            for warp in np.flatnonzero(warps[row, team]).tolist():
                if not owed[warp]:
                    for steps in owed:
                        steps.append(batch.step)
                if (theirs := owed[warp].pop(0)) is not batch.step:
                    batch.report(
                        f"Divergent warpgroup: its four warps must run the same wgmma "
                        f"instructions. This one runs {batch.step.opcode} where another ran "
                        f"{theirs.opcode} on line {theirs.line.number}, in another branch.",
                        (row, WARPGROUP * team + WARP_SIZE * warp),
                        rival=theirs.line,
                    )
            if not any(owed):
                del self._owed[row, team]

    @staticmethod
    def mark(
        marks: dict[Register, Array], chosen: list[Register], threads: Array, new: Array
    ) -> None:
        made: dict[int, tuple[Array, Array]] = {}  # most registers share one array
        for register in chosen:
            if id(old := marks.get(register, _NEVER)) not in made:
                made[id(old)] = old, np.where(threads, new, old)
            marks[register] = made[id(old)][1]

    def check(self, batch: BlockBatch, stamps: Array, threads: Array, problem: str) -> None:
        if some(early := threads & (stamps > self.queue.retired)):
            at = batch.first(early)
            line = batch.history.step_at(int(batch.spread(stamps)[at])).line
            batch.report(
                f"Unfinished wgmma: this thread {problem} the wgmma on line {line.number} before "
                "waiting for it. Commit its group, and wait until no more than the groups after "
                "it are pending.",
                at,
                rival=line,
            )


def affected(flow: Dataflow) -> set[Instruction]:
    products = [*filter(is_wgmma, flow.instructions)]
    carriers = {register for each in products for register in flow.effects[each][1]}
    moves = [flow.effects[each] for each in flow.instructions if each.name in _MOVES]
    while (
        more := {r for read, new in moves if not carriers.isdisjoint(read) for r in new} - carriers
    ):
        carriers |= more
    held = {r for each in products if isinstance(a := each.operands[1], list) for r in registers(a)}
    return {
        each
        for each, (read, written) in flow.effects.items()
        if carriers.intersection([*read, *written]) or held.intersection(written)
    }.difference(products)


def guarded(step: "Step", flow: Dataflow, operands: Operands) -> Action:
    """`step.run`, with its use of registers checked."""
    action, (read, written) = step.run, flow.effects[step.instruction]
    moves, guard = step.instruction.name in _MOVES, step.guard
    bits = {r: operands.reader(r, "b32") for r in written if r.size == 4}

    def run(batch: BlockBatch) -> None:
        state: Warpgroups = batch.units["wgmma"]
        if not state.queue.flying:
            return action(batch)
        threads = batch.running & guard(batch) if guard else batch.running
        stamps = reduce(np.maximum, [state.writing[r] for r in read if r in state.writing], _NEVER)
        if not moves and stamps is not _NEVER:
            state.check(batch, stamps, threads, "uses a result of")
        if (moves and stamps is not _NEVER) or not state.writing.keys().isdisjoint(written):
            state.mark(state.writing, written, threads, stamps if moves else _NEVER)
        old = {r: value(batch) for r, value in bits.items() if r in state.reading}
        action(batch)
        for register, value in old.items():
            changed = threads & (bits[register](batch) != value)
            state.check(batch, state.reading[register], changed, "changes a register operand of")

    return run
