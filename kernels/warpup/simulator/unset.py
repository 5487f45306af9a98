"""Follows values that come from a variable or local array that was never set.

Compilers move such values about, and compute with them ahead of a test. So one is a fault only
when it is stored where other threads can see it, is an address, or decides a branch.
"""

from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from warpup.simulator.batch import NOBODY, BlockBatch
from warpup.simulator.dataflow import Dataflow, address_of, is_wgmma, registers, stated_space
from warpup.simulator.faults import SourceLine
from warpup.simulator.flow import is_exchange, leaves_block
from warpup.simulator.operands import Action, Operands
from warpup.simulator.ptx import Instruction, Register, as_list
from warpup.simulator.values import DTYPES, Array, some, types_of

if TYPE_CHECKING:
    from warpup.simulator.program import Step

_PIECEWISE = ("and", "or", "prmt", "bfi", "lop3", "mov")  # they can drop the bits that are unset


class Unset(NamedTuple):
    threads: Array
    line: SourceLine | None  # on which it was first used


def _is_local(instruction: Instruction) -> bool:
    return instruction.name in ("ld", "st") and stated_space(instruction) == "local"


def affected(flow: Dataflow) -> set[Instruction]:
    """The instructions that can read such a value, or overwrite one."""
    loads = [each for each in flow.instructions if _is_local(each) and each.name == "ld"]
    sources = {*flow.unset, *(r for each in loads for r in flow.effects[each][1])}
    found = flow.fed_by(sources) if sources else set()
    sources.update(r for each in found for r in flow.effects[each][1])
    return found | {each for each, (_, new) in flow.effects.items() if sources.intersection(new)}


def _of(batch: BlockBatch, operand: object) -> Array:
    found = [batch.unset[r].threads for r in registers(operand) if r in batch.unset]
    return reduce(np.logical_or, found, NOBODY)


def _results(batch: BlockBatch, instruction: Instruction, operands: Operands) -> Array:
    name, sources = instruction.name, instruction.operands[1:]
    if address_of(instruction) or is_exchange(instruction) or name in ("bar", "barrier"):
        return NOBODY
    if is_wgmma(instruction):
        return _of(batch, instruction.operands[0]) & operands.reader(sources[2], "pred")(batch)
    if name in ("mma", "wmma.mma"):
        return _of(batch, sources[-1])
    if name == "selp":
        chosen = operands.reader(sources[2], "pred")(batch)
        a, b, c = (_of(batch, source) for source in sources)
        return np.asarray(np.where(chosen, a, b) | c)
    if name in ("and", "or") and "pred" in instruction.flags:
        a, b = (_of(batch, source) for source in sources)
        p, q = (operands.reader(source, "pred")(batch) == (name == "and") for source in sources)
        return np.asarray(a & (b | q) | b & p)
    if name in _PIECEWISE or (name == "cvt" and len(sources) > 1):
        parts = sources[0] if isinstance(sources[0], list) else sources
        return reduce(np.logical_and, (_of(batch, part) for part in parts))
    return _of(batch, sources)


def _check(batch: BlockBatch, line: SourceLine, threads: Array, operand: object, use: str) -> None:
    if some(threads):
        lines = (batch.unset[r].line for r in registers(operand) if r in batch.unset)
        first = next(filter(None, lines), line)
        batch.report(
            "Unset variable: this thread reads a variable or local array that it has not set, and "
            f"the value {use} on line {line.number}. It starts as whatever was left in its "
            "register, so give it a starting value, such as 0.",
            batch.first(threads),
            first,
        )


def follow(step: "Step", flow: Dataflow, operands: Operands) -> Action:
    """What to do just before `step` runs."""
    instruction, (read, written) = step.instruction, flow.effects[step.instruction]
    line, guard = step.line, step.guard  # to keep `step` itself would make a cycle
    involved = {*read, *written, *registers(instruction.guard)}
    address, local = address_of(instruction), _is_local(instruction)
    value = instruction.operands[instruction.name == "st"] if local else None
    values = as_list(value)

    passes_through = instruction.in_library and stated_space(instruction) == "shared"  # as CUB's

    def mark(batch: BlockBatch, register: Register, active: Array, new: Unset) -> None:
        threads = np.where(active, new.threads, _of(batch, register))
        old = batch.unset.pop(register, new)
        if some(threads):
            batch.unset[register] = Unset(threads, new.line if some(new.threads) else old.line)

    def run(batch: BlockBatch) -> None:
        if not local and involved.isdisjoint(batch.unset):
            return
        active = batch.running
        if leaves_block(instruction):
            return _check(
                batch,
                line,
                active & _of(batch, instruction.guard),
                instruction.guard,
                "decides a branch",
            )
        active = active & guard(batch) if guard else active
        _check(batch, line, active & _of(batch, address), address, "is used as an index")
        if local and address:
            size, memory = DTYPES[types_of(instruction.flags)[0]].itemsize, batch.memories["local"]
            at = operands.address(address)(batch)
            for index, item in enumerate(values):
                if instruction.name == "st":
                    if some(threads := active & _of(batch, item)):
                        memory.spoil(at + index * size, size, threads, batch.unset[item].line)
                elif isinstance(item, Register):
                    threads = memory.unset(at + index * size, size)
                    mark(batch, item, active, Unset(threads, memory.spoiled_on or line))
            return
        if instruction.name in ("st", "atom", "red") and not passes_through:
            stored = instruction.operands[-1]
            # A struct's padding is stored along with its members.
            parts = (_of(batch, part) for part in as_list(stored))
            _check(batch, line, active & reduce(np.logical_and, parts), stored, "is stored")
        if written:
            lines = (batch.unset[r].line for r in read if r in batch.unset)
            first = next(filter(None, lines), None if instruction.name == "mov" else line)
            new = Unset(_results(batch, instruction, operands), first)
            for register in written:
                mark(batch, register, active, new)

    return run
