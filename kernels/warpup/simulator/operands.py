"""Gives every register, constant and variable a slot, and makes its reader and writer."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from warpup.simulator.batch import BlockBatch
from warpup.simulator.dataflow import effects, is_wgmma, registers
from warpup.simulator.faults import Unsupported
from warpup.simulator.flow import BasicBlock, is_barrier
from warpup.simulator.ptx import Address, FloatBits, Instruction, Negated, Register, Variable
from warpup.simulator.values import DTYPES, UNSIGNED, Array

Reader = Callable[[BlockBatch], Array]
Writer = Callable[[BlockBatch, Array], None]
Action = Callable[[BlockBatch], None]

SPECIAL_REGISTER = re.compile(
    r"WARP_SZ|%(n?(tid|ctaid)\.[xyz]|laneid|warpid|n?smid|dynamic_smem_size|lanemask_\w\w"
    r"|envreg[12]|globaltimer|(n?clusterid|cluster_n?ctaid)\.[xyz]|cluster_n?ctarank"
    r"|is_explicit_cluster)"
)


def uses(instruction: Instruction) -> tuple[list[Register], list[Register]]:
    """The registers that an instruction reads, and those that it overwrites in every thread."""
    read, written = effects(instruction)
    if instruction.guard:
        return [*read, *written, *registers(instruction.guard)], []
    return read, written


def _register_reader(slot: int, size: int, kind: str) -> Reader:
    dtype = DTYPES[kind]
    if size > dtype.itemsize:
        wide, low = UNSIGNED[size], UNSIGNED[dtype.itemsize]
        return lambda batch: batch.registers[slot].view(wide).astype(low).view(dtype)
    return lambda batch: v if (v := batch.registers[slot]).dtype is dtype else v.view(dtype)


def _register_writer(slot: int, size: int, masked: bool) -> Writer:
    def write(batch: BlockBatch, value: Array) -> None:
        if value.itemsize < size:  # a narrow result is extended to fill its register
            if value.dtype.kind == "f":
                value = value.view(UNSIGNED[value.itemsize])
            value = value.astype(f"{value.dtype.kind}{size}")
        if masked and batch.writers is not None:
            value = np.where(batch.writers, value, batch.registers[slot].view(value.dtype))
        batch.registers[slot] = value

    return write


class Operands:
    """A temporary is a register that lives and dies inside one basic block. Threads outside the
    block cannot miss its old value, so writing it needs no mask, and its slot is used again."""

    def __init__(self, blocks: list[BasicBlock]) -> None:
        self.initial: list[Array] = []
        self.late: dict[Variable | str, int] = {}  # slots that each launch or batch fills
        self._slots: dict[Register, int] = {}
        self._constants: dict[tuple[bytes, Any], int] = {}
        # Many registers share a slot, and so its few readers and writers.
        self._readers: dict[tuple[int, int, str], Reader] = {}
        self._writers: dict[tuple[int, int, bool], Writer] = {}

        used = [[uses(instruction) for instruction in block.instructions] for block in blocks]
        self.reads = Counter(r for block in used for read, _ in block for r in read)
        self._lasting: set[Register] = set()
        for block in used:
            defined: set[Register] = set()
            for read, written in block:
                self._lasting.update(r for r in read if r not in defined)
                defined.update(written)
        # These are read or written when the threads meet, which may be after other blocks have run.
        for basic, (*_, (read, written)) in zip(blocks, used, strict=True):
            if is_barrier(basic.instructions[-1]):
                self._lasting.update(read, written)
        for each in filter(is_wgmma, (each for basic in blocks for each in basic.instructions)):
            self._lasting.update(registers(each.operands[1]))  # it goes on reading them
        homes = Counter(r for block in used for r in {r for _, written in block for r in written})
        self._lasting.update(r for r, count in homes.items() if count > 1)

        free: list[int] = []
        for block in used:
            last = {r: index for index, use in enumerate(block) for r in (*use[0], *use[1])}
            for index, (read, written) in enumerate(block):
                for register in written:
                    if register not in self._slots and register not in self._lasting and free:
                        self._slots[register] = free.pop()
                for register in dict.fromkeys((*read, *written)):
                    slot = self._slot(register)
                    if last[register] == index and register not in self._lasting:
                        free.append(slot)

    def _new_slot(self, value: Array) -> int:
        self.initial.append(value.reshape(1, 1))
        return len(self.initial) - 1

    def _slot(self, register: Register) -> int:
        if register not in self._slots:
            self._slots[register] = self._new_slot(np.zeros(1, UNSIGNED.get(register.size, bool)))
        return self._slots[register]

    def lasting_slots(self, chosen: list[Register]) -> list[int]:
        return [self._slot(register) for register in chosen if register in self._lasting]

    def _constant(self, number: int | float, dtype: np.dtype[Any]) -> int:
        if dtype.kind == "b" or (dtype.kind == "f" and isinstance(number, float)):
            value = np.array(number, dtype)
        else:
            bits = number.bits if isinstance(number, FloatBits) else int(number)
            value = np.array(bits % 256**dtype.itemsize, UNSIGNED[dtype.itemsize]).view(dtype)
        key = (value.tobytes(), dtype)
        if key not in self._constants:
            self._constants[key] = self._new_slot(value)
        return self._constants[key]

    def reader(self, operand: Any, kind: str) -> Reader:
        dtype = DTYPES[kind]
        if isinstance(operand, Register):
            if (key := (self._slot(operand), operand.size, kind)) not in self._readers:
                self._readers[key] = _register_reader(*key)
            return self._readers[key]
        if isinstance(operand, int | float):
            slot = self._constant(operand, dtype)
            return lambda batch: batch.registers[slot]
        if isinstance(operand, Negated):
            plain = self.reader(operand.operand, kind)
            return lambda batch: ~plain(batch)
        if isinstance(operand, Address) and not operand.offset:
            return self.reader(operand.base, kind)
        if isinstance(operand, Address):
            base, offset = self.reader(operand.base, kind), self.reader(operand.offset, kind)
            return lambda batch: base(batch) + offset(batch)
        if isinstance(operand, str) and not SPECIAL_REGISTER.fullmatch(operand):
            raise Unsupported(f"with the operand {operand}")
        if isinstance(operand, Variable | str):
            if operand not in self.late:
                self.late[operand] = self._new_slot(np.zeros(1, np.int64))
            slot = self.late[operand]
            return lambda batch: batch.registers[slot].astype(dtype)
        raise Unsupported

    def address(self, operand: Address) -> Reader:
        """As int64. Shared addresses may be held in 32 bits, where they wrap."""
        if isinstance(operand.base, Register) and operand.base.size == 4:
            short = self.reader(operand, "s32")
            return lambda batch: short(batch).astype(np.int64)
        return self.reader(operand, "s64")

    def writer(self, operand: Any, instruction: Instruction) -> Writer:
        if operand == "_":
            return lambda batch, value: None
        masked = operand in self._lasting or instruction.guard is not None
        if (key := (self._slot(operand), operand.size, masked)) not in self._writers:
            self._writers[key] = _register_writer(*key)
        return self._writers[key]

    def copy(self, instruction: Instruction, kind: str) -> Action:
        """A `mov`. Whoever reads the register gives its bits their type."""
        target, source = instruction.operands
        write = self.writer(target, instruction)
        if isinstance(source, Register) and source.size == target.size:
            slot = self._slot(source)
            return lambda batch: write(batch, batch.registers[slot])
        read = self.reader(source, kind)
        return lambda batch: write(batch, read(batch))

    def compute(self, instruction: Instruction, fn: Callable[..., Array], *kinds: str) -> Action:
        """`first operand = fn(the others)`, which are read as `kinds`."""
        target, *sources = instruction.operands
        if len(sources) != len(kinds):
            raise Unsupported
        write = self.writer(target, instruction)
        readers = [self.reader(source, kind) for source, kind in zip(sources, kinds, strict=True)]
        if len(readers) == 3:
            a, b, c = readers
            return lambda batch: write(batch, fn(a(batch), b(batch), c(batch)))
        if len(readers) == 2:
            a, b = readers
            return lambda batch: write(batch, fn(a(batch), b(batch)))
        return lambda batch: write(batch, fn(*[read(batch) for read in readers]))
