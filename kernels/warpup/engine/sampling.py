"""How a request wants its tokens chosen, and the choosing."""

import numbers
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

HUGE = 10**38  # about the largest float32


def _shown(value: object) -> str:
    huge = isinstance(value, int) and abs(value) > HUGE  # Python will not print the longest
    return "a number beyond 1e38" if huge else repr(value)


def check_count(name: str, value: Any, least: int = 1, most: int = HUGE) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and least <= value <= most):
        span = f"{least} or more" if most == HUGE else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be an integer, {span}; got {_shown(value)}.")


def check_number(name: str, value: Any, least: float, most: float) -> None:
    real = isinstance(value, numbers.Real)
    if not (real and least <= value <= most):
        raise ValueError(f"{name} must be from {least:g} to {most:g}; got {_shown(value)}.")


def check_penalty(value: object) -> None:
    check_number("repetition_penalty", value, 0.01, 100)


@dataclass(frozen=True, kw_only=True)
class Options:
    max_new_tokens: int
    temperature: float = 0.0  # 0 takes the likeliest token
    top_k: int | None = None  # draw among this many of the likeliest, and any that tie with them
    top_p: float = 1.0  # and among the fewest of those that hold this share of their probability
    repetition_penalty: float | None = None  # see `penalised`; None takes the model's own
    n: int = 1  # results
    beams: int = 1  # more than 1 is a beam search
    seed: int | None = None
    ignore_eos: bool = False

    def __post_init__(self) -> None:
        for name in ("max_new_tokens", "n", "beams"):
            check_count(name, getattr(self, name))
        if self.top_k is not None:
            check_count("top_k", self.top_k)
        if self.repetition_penalty is not None:
            check_penalty(self.repetition_penalty)
        seed = self.seed
        if not (seed is None or (isinstance(seed, numbers.Integral) and abs(int(seed)) < 2**256)):
            raise ValueError(f"seed must be None or an integer of 256 bits; got {_shown(seed)}.")
        check_number("temperature", self.temperature, 0, HUGE)
        if not (isinstance(self.top_p, numbers.Real) and 0 < self.top_p <= 1):
            raise ValueError(f"top_p must be above 0 and at most 1; got {_shown(self.top_p)}.")
        if self.ignore_eos not in (True, False):
            raise ValueError(f"ignore_eos must be True or False; got {_shown(self.ignore_eos)}.")
        if self.beams > 1 and (self.temperature or self.n > self.beams):
            raise ValueError("A beam search needs temperature = 0, and n no larger than beams.")


def likeliest_tokens(logits: Tensor) -> Tensor:
    """For each row; or -1 if its greatest logit is not finite. NaN counts as the greatest."""
    greatest, tokens = logits.max(1)
    return torch.where(greatest.abs() < torch.inf, tokens, -1)


def penalised(scores: Tensor, options: list[Options], texts: list[list[int]]) -> Tensor:
    """In float32, with the tokens that are in a row's text made less likely: a positive score is
    divided by the row's penalty, and a negative one multiplied."""
    scores, penalties = scores.float(), [float(o.repetition_penalty or 1) for o in options]
    texts = [text if penalty != 1 else [] for text, penalty in zip(texts, penalties, strict=True)]
    if not any(texts):
        return scores
    rows = np.arange(len(texts)).repeat([*map(len, texts)])
    places = torch.from_numpy(np.stack([rows, np.fromiter(chain(*texts), np.int64)]))
    row, token = places.to(scores.device)
    seen, penalty = scores[row, token], scores.new_tensor(penalties)[row]
    return scores.index_put((row, token), torch.where(seen < 0, seen * penalty, seen / penalty))


def sample(logits: Tensor, options: list[Options], uniforms: list[float]) -> Tensor:
    """A token for each row of logits, found by a number that was drawn uniformly from [0, 1)."""
    vocabulary = logits.shape[1]
    settings = [
        (max(o.temperature, 1e-30), min(o.top_k or vocabulary, vocabulary), o.top_p, uniform)
        for o, uniform in zip(options, uniforms, strict=True)
    ]
    columns = torch.from_numpy(np.array(settings, np.float32)).to(logits.device)
    temperature, top_k, top_p, uniform = columns.T[:, :, None]  # each (rows, 1)

    ordered, tokens = logits.float().sort(descending=True, stable=True)
    cut = ordered < ordered.gather(1, top_k.long() - 1)
    p = ((ordered - ordered[:, :1]) / temperature).masked_fill(cut, -torch.inf).softmax(1)
    total = p.cumsum(1)
    kept = ((total - p < top_p) & (p > 0)).sum(1, keepdim=True).clamp(min=1)
    chosen = (total <= uniform * total.gather(1, kept - 1)).sum(1, keepdim=True)
    return tokens.gather(1, torch.minimum(chosen, kept - 1))[:, 0]
