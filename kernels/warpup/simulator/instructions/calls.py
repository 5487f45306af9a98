"""The calls that are left after inlining, `printf` and a failed `assert`, and `trap`."""

import re
import struct
from typing import NoReturn

import numpy as np

from warpup.simulator.batch import BlockBatch, restrict
from warpup.simulator.faults import Unsupported
from warpup.simulator.global_memory import WINDOW_BITS
from warpup.simulator.instructions.moves import GENERIC_BASE
from warpup.simulator.operands import Action, Operands
from warpup.simulator.ptx import Instruction

_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(hh|h|ll|l|z)?([diuoxXcfFeEgGsp%])")


class _Thread:
    """One thread's view of memory."""

    def __init__(self, batch: BlockBatch, at: tuple[int, int]) -> None:
        self.batch, self.at = batch, at
        local = batch.memories["local"]
        self.local = local.data.reshape(*batch.shape, -1)[at].tobytes()

    def pointer(self, offset: int) -> int:
        return int.from_bytes(self.local[offset : offset + 8], "little")

    def string(self, address: int) -> str:
        buffer = self.batch.memories["global"].buffers.get(address >> WINDOW_BITS)
        if buffer is None:
            data = self.local[address - GENERIC_BASE["local"] :]
        else:
            data = buffer.data[address - buffer.base :].tobytes()
        return data.partition(b"\0")[0].decode(errors="replace")

    def format(self, template: int, arguments: int) -> str:
        offset = arguments - GENERIC_BASE["local"]

        def convert(match: re.Match[str]) -> str:
            nonlocal offset
            options, length, kind = match.groups()
            if kind == "%":
                return "%"
            code = "q" if length in ("l", "ll", "z") or kind in "sp" else "i"
            code = "d" if kind in "fFeEgG" else code if kind in "di" else code.upper()
            size = struct.calcsize(code)
            offset += -offset % size + size
            if not size <= offset <= len(self.local):
                self.batch.fault(f"printf has no argument for {match[0]}.", self.at)
            (value,) = struct.unpack_from(code, self.local, offset - size)
            if kind == "p":
                return hex(value)
            return f"%{options}{kind}" % (self.string(value) if kind == "s" else value)

        return _CONVERSION.sub(convert, self.string(template))


def _threads(batch: BlockBatch) -> list[tuple[int, int]]:
    running = batch.spread(restrict(np.ones((1, 1), bool), batch.active))
    return [(block, thread) for block, thread in np.argwhere(running).tolist()]


def _call(instruction: Instruction, operands: Operands) -> Action:
    name = next((item for item in instruction.operands if isinstance(item, str)), "")
    if name not in ("vprintf", "__assertfail"):
        raise Unsupported(f"to {name}: recursive, or not in this source" if name else "by pointer")
    slots = [operands.reader(item, "s64") for item in instruction.operands[-1]]

    def run(batch: BlockBatch) -> None:
        first, second = (slot(batch).item() for slot in slots[:2])
        for at in _threads(batch):
            thread = _Thread(batch, at)
            if name == "__assertfail":
                batch.fault(f"Assertion failed: {thread.string(thread.pointer(first))}", at)
            print(thread.format(thread.pointer(first), thread.pointer(second)), end="")

    return run


def _trap(instruction: Instruction, operands: Operands) -> Action:
    def run(batch: BlockBatch) -> NoReturn:
        batch.fault("The kernel stopped itself with a trap.", _threads(batch)[0])

    return run


DECODERS = {"call": _call, "trap": _trap}
