"""FlashAttention's algorithm in PyTorch: slow, and the same arithmetic as the kernel."""

import torch
from torch import Tensor


def tiled(
    q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False, block_m: int = 64, block_n: int = 64
) -> Tensor:
    """q, k and v are (B, H, N, D). No tensor larger than a tile of scores is ever made."""
    N, D = q.shape[2:]
    positions = torch.arange(N, device=q.device)
    o = torch.empty_like(q)

    for rows in positions.split(block_m):  # independent of each other: one program each
        q_tile = q[:, :, rows].float()  # (B, H, block_m, D)
        m = torch.full_like(q_tile[..., :1], -torch.inf)  # the largest score so far
        l = torch.zeros_like(m)  # the sum of exp(score - m) so far
        acc = torch.zeros_like(q_tile)  # the sum of exp(score - m) * value so far

        for cols in positions.split(block_n):  # in order: the loop inside a program
            k_tile = k[:, :, cols].float()  # (B, H, block_n, D)
            v_tile = v[:, :, cols].float()
            s = q_tile @ k_tile.transpose(2, 3) * D**-0.5  # (B, H, block_m, block_n)
            if causal:
                s = s.masked_fill(cols[None, :] > rows[:, None], -torch.inf)

            m_new = torch.maximum(m, s.amax(dim=3, keepdim=True))
            alpha = torch.exp(m - m_new)  # corrects everything summed under the old maximum
            p = torch.exp(s - m_new)
            l = alpha * l + p.sum(dim=3, keepdim=True)
            acc = alpha * acc + p @ v_tile
            m = m_new

        o[:, :, rows] = (acc / l).to(q.dtype)
    return o
