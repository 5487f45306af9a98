"""Where each token of a real sentence looks, in every head of a real model."""

from base64 import b64encode
from collections.abc import Sequence

import torch

from warpup.notebook.widgets.base import Widget

MAX_TOKENS = 40


class AttentionMaps(Widget):
    """`weights` is (layers, heads, N, N), and `tokens` has the N tokens' texts."""

    def __init__(
        self, weights: torch.Tensor, tokens: Sequence[str], *, layer: int = 0, head: int = 0
    ) -> None:
        if weights.ndim != 4 or weights.shape[2:] != (len(tokens), len(tokens)):
            raise ValueError(
                f"weights must be (layers, heads, {len(tokens)}, {len(tokens)}) for these tokens; "
                f"got {tuple(weights.shape)}."
            )
        if not 0 < len(tokens) <= MAX_TOKENS:
            raise ValueError(f"The map has room for 1 to {MAX_TOKENS} tokens; got {len(tokens)}.")
        layers, heads = weights.shape[:2]
        percent = (100 * weights.detach().float()).round().to("cpu", torch.uint8)
        super().__init__(
            data={
                "layers": layers,
                "heads": heads,
                "tokens": list(tokens),
                "percent": b64encode(percent.contiguous().numpy().tobytes()).decode(),
            },
            settings={"layer": layer, "head": head, "query": len(tokens) - 1},
        )
