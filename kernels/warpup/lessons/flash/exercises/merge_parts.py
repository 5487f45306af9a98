"""Combines attention over two separate sets of keys."""

import torch
from torch import Tensor


def merge(o1: Tensor, lse1: Tensor, o2: Tensor, lse2: Tensor) -> tuple[Tensor, Tensor]:
    # Each o is (N, D), and each lse is (N,).
    # BEGIN SOLUTION
    # START: o, lse = (o1 + o2) / 2, torch.maximum(lse1, lse2)  # Your code here: both are wrong.
    m = torch.maximum(lse1, lse2)
    l1, l2 = torch.exp(lse1 - m), torch.exp(lse2 - m)
    o = (l1[:, None] * o1 + l2[:, None] * o2) / (l1 + l2)[:, None]
    lse = m + torch.log(l1 + l2)
    # END SOLUTION
    return o, lse
