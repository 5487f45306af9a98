"""The slot of each sequence's newest token, in a form that a CUDA graph can replay."""

import torch
from torch import Tensor


def newest_slots(table: Tensor, kv_lens: Tensor, block_size: int) -> Tensor:
    # table is (sequences, blocks) and kv_lens is (sequences,), both int64.
    # BEGIN SOLUTION
    # START: slots = [  # Right when it is called, and wrong when it is replayed. Mend it.
    # START:     row[(n - 1) // block_size] * block_size + (n - 1) % block_size if n else -1
    # START:     for row, n in zip(table.tolist(), kv_lens.tolist())
    # START: ]
    # START: return torch.tensor(slots, device=table.device)
    positions = (kv_lens - 1).clamp(min=0)
    blocks = table.gather(1, positions[:, None] // block_size)[:, 0]
    slots = blocks * block_size + positions % block_size
    return torch.where(kv_lens > 0, slots, -1)
    # END SOLUTION
