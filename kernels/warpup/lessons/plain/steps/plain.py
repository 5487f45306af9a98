"""Attention as its formula reads, in PyTorch."""

import torch
from torch import Tensor


def plain(q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False) -> Tensor:
    """q is (B, Hq, M, D); k and v are (B, Hkv, N, D). Returns (B, Hq, M, D)."""
    M, D = q.shape[2:]
    N = k.shape[2]
    group = q.shape[1] // k.shape[1]
    if group > 1:  # each key and value head serves `group` neighbouring query heads
        k = k.repeat_interleave(group, dim=1)
        v = v.repeat_interleave(group, dim=1)

    s = (q * D**-0.5) @ k.transpose(2, 3)  # (B, Hq, M, N)
    if causal:  # the M queries are the last M of the N tokens
        future = torch.ones(M, N, dtype=torch.bool, device=q.device).triu(N - M + 1)
        s.masked_fill_(future, -torch.inf)
    p = s.softmax(dim=3)  # (B, Hq, M, N)
    return p @ v
