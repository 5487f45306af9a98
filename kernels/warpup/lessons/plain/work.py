"""The FLOPs and bytes of the three separate kernels, for `warpup.roofline`."""

from torch import Tensor

from warpup.basics.row_softmax import FLOPS_PER_ELEMENT


def scores_work(q: Tensor, k: Tensor, **_: object) -> tuple[int, int]:
    scores = q.numel() // q.shape[3] * q.shape[2]
    return 2 * q.shape[3] * scores, q.nbytes + k.nbytes + scores * q.itemsize


def weights_work(s: Tensor) -> tuple[int, int]:
    return FLOPS_PER_ELEMENT * s.numel(), 2 * s.nbytes


def weighted_sum_work(p: Tensor, v: Tensor, **_: object) -> tuple[int, int]:
    return 2 * v.shape[3] * p.numel(), p.nbytes + 2 * v.nbytes
