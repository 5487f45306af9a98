"""How a request wants its tokens chosen, and the choosing."""

import math
import numbers
from dataclasses import dataclass

import torch
from torch import Tensor


def check_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and least <= value <= most):  # type: ignore[operator]
        span = f"{least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be an integer, {span}; got {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Options:
    max_new_tokens: int
    temperature: float = 0.0  # 0 takes the likeliest token
    top_k: int | None = None  # draw among this many of the likeliest
    top_p: float = 1.0  # and among the fewest of those that hold this share of their probability
    n: int = 1  # results
    beams: int = 1  # more than 1 is a beam search
    seed: int | None = None
    ignore_eos: bool = False

    def __post_init__(self) -> None:
        for name in ("max_new_tokens", "n", "beams"):
            check_count(name, getattr(self, name))
        if self.top_k is not None:
            check_count("top_k", self.top_k)
        if not isinstance(self.seed, numbers.Integral | None):
            raise ValueError(f"seed must be an integer or None; got {self.seed!r}.")
        if not (isinstance(self.temperature, numbers.Real) and 0 <= self.temperature < math.inf):
            raise ValueError(f"temperature must be a number, 0 or more; got {self.temperature!r}.")
        if not (isinstance(self.top_p, numbers.Real) and 0 < self.top_p <= 1):
            raise ValueError(f"top_p must be above 0 and at most 1; got {self.top_p!r}.")
        if self.beams > 1 and (self.temperature or self.n > self.beams):
            raise ValueError("A beam search needs temperature = 0, and n no larger than beams.")


def sample(logits: Tensor, options: list[Options], uniforms: list[float]) -> Tensor:
    """A token for each row of logits, found by a number that was drawn uniformly from [0, 1)."""
    vocabulary = logits.shape[1]
    settings = [
        (max(o.temperature, 1e-30), min(o.top_k or vocabulary, vocabulary), o.top_p, uniform)
        for o, uniform in zip(options, uniforms, strict=True)
    ]
    columns = torch.tensor(settings, dtype=torch.float32, device=logits.device)
    temperature, top_k, top_p, uniform = columns.T[:, :, None]  # each (rows, 1)

    ordered, tokens = logits.float().sort(descending=True, stable=True)
    rank = torch.arange(vocabulary, device=logits.device)
    p = ((ordered - ordered[:, :1]) / temperature).masked_fill(rank >= top_k, -torch.inf).softmax(1)
    total = p.cumsum(1)
    kept = ((total - p < top_p) & (p > 0)).sum(1, keepdim=True).clamp(min=1)
    chosen = (total <= uniform * total.gather(1, kept - 1)).sum(1, keepdim=True)
    return tokens.gather(1, torch.minimum(chosen, kept - 1))[:, 0]
