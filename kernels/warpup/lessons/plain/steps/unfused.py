"""Attention as three Triton kernels, which hand S and P to each other through global memory."""

from torch import Tensor

from warpup.lessons.plain.steps.scores import scores
from warpup.lessons.plain.steps.weighted_sum import weighted_sum
from warpup.lessons.plain.steps.weights import weights


def unfused(q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False) -> Tensor:
    return weighted_sum(weights(scores(q, k, causal=causal)), v)
