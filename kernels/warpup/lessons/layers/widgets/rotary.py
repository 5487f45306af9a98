"""One query and one key, turned by the RoPE kernel to each position, and the score between them."""

import torch

from warpup.notebook.widgets.base import Widget
from warpup.ops.layers.api import cos_sin_table, rope

# Features j and j + 4 are a pair. The base is far below a model's, so that every pair moves.
QUERY = (0.9, 0.3, -0.7, 0.8, 0.3, 0.9, 0.6, -0.5)
KEY = (0.6, -0.4, -0.8, 0.2, 0.5, 0.7, -0.1, -0.8)
BASE = 100
FARTHEST = 24  # the key's last position, and the greatest distance


class Rotary(Widget):
    def __init__(self) -> None:
        pairs, length = len(QUERY) // 2, 2 * FARTHEST + 1
        frequencies = BASE ** -(torch.arange(pairs) / pairs)
        qkv = torch.tensor([QUERY, KEY, KEY]).repeat(length, 1, 1)  # the value is not used
        rope(qkv, 1, torch.arange(length, dtype=torch.int32), cos_sin_table(frequencies, length))
        q, k, _ = qkv.unflatten(2, (2, pairs)).permute(1, 0, 3, 2).double().round(decimals=6)
        data = {
            "frequencies": frequencies.tolist(),
            "farthest": FARTHEST,
            "q": q.tolist(),  # (position, pair, 2)
            "k": k.tolist(),
        }
        super().__init__(data=data, settings={"position": 2, "distance": 3})
