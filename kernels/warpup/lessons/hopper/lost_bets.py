"""How often the Hopper kernel's optimistic softmax would need a maximum, on a trained model."""

import math
from typing import Any

import torch
from torch import Tensor

from warpup.models.pretrained import load_model

TILE, WARP_ROWS, LIMIT, MAX_TOKENS = 128, 16, 32768, 1024


def share_lost(scores: Tensor) -> float:
    """Of the warps' tiles after the first. `scores` is (heads, N, N): causal, and in base 2."""
    heads, length, _ = scores.shape
    warps = scores.view(heads, -1, WARP_ROWS, length)
    m, lost, bets = warps[..., :TILE].amax(3, keepdim=True), 0, 0
    for start in range(TILE, length, TILE):
        s = warps[..., start : start + TILE]
        lane_sums = (s - m).exp2().unflatten(3, (TILE // 8, 4, 2)).sum((3, 5))
        losing = (lane_sums > LIMIT).any((2, 3), keepdim=True)
        m = torch.where(losing, torch.maximum(m, s.amax(3, keepdim=True)), m)
        lost, bets = lost + int(losing.sum()), bets + heads * (length - start) // WARP_ROWS
    return lost / bets


def lost_bets(text: str) -> list[float]:
    """`share_lost` for each layer of the chapters' model, on the first 1,024 tokens of `text`."""
    from transformers import AttentionInterface

    model, tokenizer = load_model()
    ids = tokenizer(text, return_tensors="pt", truncation=True, max_length=MAX_TOKENS).input_ids
    length, shares = ids.shape[1] // TILE * TILE, []
    if length < 2 * TILE:
        raise ValueError(f"The text needs {2 * TILE} tokens or more; it has {ids.shape[1]}.")
    future = torch.ones(length, length, dtype=torch.bool).triu(1)

    def attend(_: Any, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **options: Any) -> Any:
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
        s = (q @ k.mT * (options.get("scaling") or q.shape[3] ** -0.5)).masked_fill(
            future, -math.inf
        )
        shares.append(share_lost(s[0] * math.log2(math.e)))
        return (s.softmax(3) @ v).transpose(1, 2), None

    AttentionInterface.register("warpup_lost_bets", attend)
    model.set_attn_implementation("warpup_lost_bets")
    model.base_model(ids[:, :length])
    return shares
