"""What lanes and threads do together: shuffles, votes, reductions and barriers."""

import numpy as np

from warpup.hardware.cards import WARP_SIZE
from warpup.simulator.batch import BlockBatch
from warpup.simulator.faults import Unsupported
from warpup.simulator.operands import Action, Operands
from warpup.simulator.ptx import Instruction
from warpup.simulator.values import Array, types_of

LANES = np.arange(WARP_SIZE)
REDUCTIONS = {
    "add": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _active(batch: BlockBatch) -> Array:
    return np.ones((1, 1), bool) if batch.active is None else batch.active


def _ballot(batch: BlockBatch, votes: Array) -> Array:
    """For each thread, the bits of its warp's active lanes that vote yes."""
    bits = np.packbits(batch.by_warp(votes & _active(batch)), axis=2, bitorder="little")
    return np.ascontiguousarray(bits).view(np.uint32)[..., 0].repeat(WARP_SIZE, axis=1)


def _shuffle(instruction: Instruction, operands: Operands) -> Action:
    mode = instruction.flags[1]
    target, *sources = instruction.operands
    targets = target if isinstance(target, list) else [target]
    writers = [operands.writer(item, instruction) for item in targets]
    value, selector, limits = (operands.reader(source, "s32") for source in sources[:3])

    def run(batch: BlockBatch) -> None:
        lane, b, c = batch.thread_index % WARP_SIZE, selector(batch) & 31, limits(batch)
        segment = c >> 8 & 31
        first = lane & segment
        last = first | c & 31 & ~segment
        if mode == "idx":
            origin = first | b & ~segment
        else:
            origin = lane ^ b if mode == "bfly" else lane + b if mode == "down" else lane - b
        valid = origin >= last if mode == "up" else origin <= last
        thread = batch.thread_index + np.where(valid, origin - lane, 0)
        data = value(batch)
        if batch.active is not None:  # a lane that is not here gives an undefined value
            data = np.where(batch.active, data, 0)
        data = batch.spread(data)
        moved = data.take(thread[0], 1) if len(thread) == 1 else data[batch.block_index, thread]
        for write, result in zip(writers, (moved, valid), strict=False):
            write(batch, result)

    return run


def _vote(instruction: Instruction, operands: Operands) -> Action:
    mode = instruction.flags[1]
    write = operands.writer(instruction.operands[0], instruction)
    vote = operands.reader(instruction.operands[1], "pred")
    members = operands.reader(instruction.operands[2], "u32")

    def run(batch: BlockBatch) -> None:
        yes = _ballot(batch, vote(batch)) & members(batch)
        no = _ballot(batch, ~vote(batch)) & members(batch)
        results = {"ballot": yes, "any": yes != 0, "all": no == 0, "uni": (yes == 0) | (no == 0)}
        write(batch, results[mode])

    return run


def _active_mask(instruction: Instruction, operands: Operands) -> Action:
    write = operands.writer(instruction.operands[0], instruction)
    return lambda batch: write(batch, _ballot(batch, np.ones((1, 1), bool)))


def _neighbours(batch: BlockBatch, value: Array, members: Array) -> tuple[Array, Array, Array]:
    """Each thread's value, its warp's (blocks, threads, 32), and which of those are in its mask."""
    own = batch.spread(value)
    here = members & _ballot(batch, np.ones((1, 1), bool))
    present = (here[..., None] >> LANES & 1).astype(bool)
    return own[..., None], batch.by_warp(own).repeat(WARP_SIZE, axis=1), present


def _reduce(instruction: Instruction, operands: Operands) -> Action:
    mode, kind = instruction.flags[1], types_of(instruction.flags)[0]
    write = operands.writer(instruction.operands[0], instruction)
    value, members = map(operands.reader, instruction.operands[1:], (kind, "u32"))

    def run(batch: BlockBatch) -> None:
        own, theirs, present = _neighbours(batch, value(batch), members(batch))
        theirs = np.where(present, theirs, 0 if mode in ("add", "xor") else own)
        write(batch, REDUCTIONS[mode].reduce(theirs, axis=2, dtype=own.dtype))

    return run


def _match(instruction: Instruction, operands: Operands) -> Action:
    target, *sources = instruction.operands
    targets = target if isinstance(target, list) else [target]
    writers = [operands.writer(item, instruction) for item in targets]
    value, members = map(operands.reader, sources, (types_of(instruction.flags)[0], "u32"))

    def run(batch: BlockBatch) -> None:
        own, theirs, present = _neighbours(batch, value(batch), members(batch))
        equal = present & (theirs == own)
        everyone = np.asarray((equal == present).all(axis=2))
        lanes = (equal << LANES).sum(axis=2).astype(np.uint32)
        results = (lanes * everyone, everyone) if "all" in instruction.flags else (lanes,)
        for write, result in zip(writers, results, strict=False):
            write(batch, result)

    return run


def _barrier(instruction: Instruction, operands: Operands) -> Action:
    """The scheduler makes threads wait at a block barrier; this is what else happens there."""
    flags = instruction.flags
    if "warp" in flags:
        return lambda batch: batch.synchronise(batch.active, whole_block=False)
    if instruction.guard or len(instruction.operands) != (3 if "red" in flags else 1):
        raise Unsupported("a barrier for part of a block")
    if "red" not in flags:
        return lambda batch: None
    write = operands.writer(instruction.operands[0], instruction)
    vote = operands.reader(instruction.operands[2], "pred")

    def run(batch: BlockBatch) -> None:
        votes = ~vote(batch) if "and" in flags else vote(batch)
        count = batch.spread(votes & _active(batch)).sum(axis=1, keepdims=True, dtype=np.uint32)
        write(batch, count if "popc" in flags else count == 0 if "and" in flags else count > 0)

    return run


DECODERS = {
    "shfl": _shuffle,
    "vote": _vote,
    "activemask": _active_mask,
    "redux": _reduce,
    "match": _match,
    "bar": _barrier,
    "barrier": _barrier,
}
