"""The optimistic softmax, for one query."""

import torch
from torch import Tensor


def hopeful_attention(scores: Tensor, v: Tensor) -> tuple[Tensor, int]:
    """scores is (tiles, 128), in base 2, and v is (tiles, 128, D). Returns the output, and how
    many tiles needed a maximum."""
    m, l, acc, careful = torch.tensor(-3e38), torch.tensor(0.0), torch.zeros(v.shape[2]), 0
    for s, values in zip(scores, v, strict=True):
        p = torch.exp2(s - m)
        # BEGIN SOLUTION
        # START: # If p sums to more than 32768, move m, mend l, acc and p, and count the tile.
        if p.sum() > 32768:
            m_new = torch.maximum(m, s.max())
            alpha = torch.exp2(m - m_new)
            m, l, acc = m_new, l * alpha, acc * alpha
            p = torch.exp2(s - m)
            careful += 1
        # END SOLUTION
        l = l + p.sum()
        acc = acc + p.half().float() @ values  # the tensor cores take 16 bits
    return acc / l, careful
