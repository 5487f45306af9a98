"""A third way to cut off the tail of a distribution, which needs no sort."""

from torch import Tensor


def min_p_filter(logits: Tensor, temperature: Tensor, min_p: Tensor) -> Tensor:
    # logits is (rows, vocabulary). temperature and min_p are (rows,), and no temperature is 0.
    # BEGIN SOLUTION
    # START: return logits.softmax(1)  # Your code here.
    p = (logits / temperature[:, None]).softmax(1)
    p = p * (p >= min_p[:, None] * p.amax(1, keepdim=True))
    return p / p.sum(1, keepdim=True)
    # END SOLUTION
