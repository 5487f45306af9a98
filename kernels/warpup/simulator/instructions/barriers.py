"""What happens at a block's barrier, besides the waiting, which is the scheduler's business."""

import numpy as np

from warpup.simulator.batch import BlockBatch, restrict
from warpup.simulator.faults import Unsupported
from warpup.simulator.operands import Action, Operands
from warpup.simulator.ptx import Instruction


def _barrier(instruction: Instruction, operands: Operands) -> Action:
    flags = instruction.flags
    if instruction.guard or len(instruction.operands) != (3 if "red" in flags else 1):
        raise Unsupported("a barrier for part of a block")
    if "red" not in flags:
        return lambda batch: None
    write = operands.writer(instruction.operands[0], instruction)
    vote = operands.reader(instruction.operands[2], "pred")

    def run(batch: BlockBatch) -> None:
        votes = ~vote(batch) if "and" in flags else vote(batch)
        votes = batch.spread(restrict(votes, batch.active))
        count = votes.sum(axis=1, keepdims=True, dtype=np.uint32)
        write(batch, count if "popc" in flags else count == 0 if "and" in flags else count > 0)

    return run


DECODERS = {"bar": _barrier, "barrier": _barrier}
