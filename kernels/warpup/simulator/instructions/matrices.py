"""The tensor-core instructions `mma` and `ldmatrix`.

Both work on tiles of 8 rows by 16 bytes. One register across a warp holds one tile: lane
4 * row + i has the row's i-th four bytes.
"""

import numpy as np

from warpup.hardware.cards import WARP_SIZE
from warpup.simulator.batch import BlockBatch, restrict
from warpup.simulator.faults import Unsupported
from warpup.simulator.instructions.memory import route, space_of
from warpup.simulator.operands import Action, Operands, Reader
from warpup.simulator.ptx import Instruction
from warpup.simulator.values import DTYPES, Array, types_of, widen

HALF_TO_FLOAT = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def _check_whole_warps(batch: BlockBatch) -> None:
    if batch.active is not None and batch.active.shape[1] > 1:
        lanes = batch.by_warp(batch.active)
        absent = lanes.any(axis=2, keepdims=True) & ~lanes
        if absent.any():
            batch.fault(
                f"Divergent warp: all 32 lanes must run {batch.step.opcode} together, and this "
                "one does not.",
                batch.first(absent.reshape(len(absent), -1)),
            )


def _tiles(batch: BlockBatch, readers: list[Reader], kind: str) -> Array:
    """(registers, warps, 8 rows, elements), as float32 or int32."""
    bits = np.empty((len(readers), *batch.shape), np.uint32)
    for index, read in enumerate(readers):
        bits[index] = read(batch)
    if kind == "f16":
        values = HALF_TO_FLOAT.take(bits.view(np.uint16))
    elif kind == "tf32":
        values = (bits & 0xFFFFE000).view(np.float32)
    else:
        values = widen(bits.view(DTYPES[kind]), kind)
    warps = bits[0].size // WARP_SIZE
    return values.reshape(len(readers), warps, 8, -1).astype(
        np.int32 if kind[0] in "su" else np.float32, copy=False
    )


def _multiply(instruction: Instruction, operands: Operands) -> Action:
    kinds = types_of(instruction.flags)
    if not any(flag.startswith("m16n8k") for flag in instruction.flags) or len(kinds) != 4:
        raise Unsupported
    if "f64" in kinds or any(flag.startswith("sp") for flag in instruction.flags):
        raise Unsupported
    out, a_kind, b_kind, c_kind = kinds
    writers = [operands.writer(item, instruction) for item in instruction.operands[0]]
    a_regs, b_regs, c_regs = (
        [operands.reader(item, "b32") for item in group] for group in instruction.operands[1:]
    )

    def run(batch: BlockBatch) -> None:
        _check_whole_warps(batch)
        a, b = _tiles(batch, a_regs, a_kind), _tiles(batch, b_regs, b_kind)
        warps = a.shape[1]
        # A's tiles go down the 16 rows and then along k. B's rows are the columns of the product.
        a = a.reshape(len(b), 2, warps, 8, -1).transpose(2, 1, 3, 0, 4).reshape(warps, 16, -1)
        b = b.transpose(1, 0, 3, 2).reshape(warps, -1, 8)
        # In the product, lane 4 * row + i has columns 2i and 2i + 1 of `row` and of `row + 8`.
        # Summed in float32, A B and the transpose of B^T A^T would differ. On a GPU they do not.
        product = a @ b if out == "s32" else np.matmul(a, b, dtype=np.float64)
        d = product.reshape(warps, 2, 8, 4, 2).transpose(1, 4, 0, 2, 3)
        c = _tiles(batch, c_regs, c_kind)
        if c_kind == "f16":
            c = c.reshape(2, warps, 8, 4, 2).transpose(0, 4, 1, 2, 3)
        d = (d + c.reshape(d.shape)).astype(c.dtype)
        if out == "f16":
            d = np.ascontiguousarray(np.moveaxis(d, 1, -1), np.float16).view(np.uint32)
        for write, value in zip(writers, d.reshape(-1, *batch.shape), strict=True):
            write(batch, value)

    return run


def _load_matrices(instruction: Instruction, operands: Operands) -> Action:
    if "m8n8" not in instruction.flags:
        raise Unsupported
    writers = [operands.writer(item, instruction) for item in instruction.operands[0]]
    address, space = operands.address(instruction.operands[1]), space_of(instruction)
    transposed = "trans" in instruction.flags

    def run(batch: BlockBatch) -> None:
        """Lanes 8i to 8i + 7 give the addresses of the rows of tile i."""
        _check_whole_warps(batch)
        ((memory, at, mask),) = route(batch, space, address(batch))
        if len(writers) < 4:
            mask = restrict(batch.thread_index % WARP_SIZE < 8 * len(writers), mask)
        rows = memory.load(batch, at, 16, mask, pairing=False)
        rows = np.broadcast_to(rows, (*batch.shape, 16))
        tiles = np.ascontiguousarray(rows).view(np.uint16).reshape(-1, 4, 8, 8)
        tiles = tiles.transpose((1, 0, 3, 2) if transposed else (1, 0, 2, 3))
        registers = np.ascontiguousarray(tiles).view(np.uint32).reshape(4, *batch.shape)
        for write, value in zip(writers, registers, strict=False):
            write(batch, value)

    return run


DECODERS = {"mma": _multiply, "ldmatrix": _load_matrices}
