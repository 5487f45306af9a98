"""Where each row of a mixed batch stands in its own sequence."""

import torch
from torch import Tensor


def packed_positions(kv_lens: Tensor, q_lens: Tensor) -> Tensor:
    # Both are (sequences,), and kv_lens counts the new tokens too. The result is (tokens,).
    rows = torch.arange(int(q_lens.sum()), device=q_lens.device)
    # BEGIN SOLUTION
    # START: return rows  # Your code here: this is right only for one whole prompt.
    q_ends = q_lens.cumsum(0)
    return rows + (kv_lens - q_ends).repeat_interleave(q_lens)
    # END SOLUTION
