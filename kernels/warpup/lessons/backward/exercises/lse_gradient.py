"""The gradient of the scores, when the loss uses the log-sum-exp as well as the output."""

from torch import Tensor


def score_gradient(p: Tensor, v: Tensor, o: Tensor, do: Tensor, dlse: Tensor) -> Tensor:
    # p is (M, N), v is (N, D), o and do are (M, D), and dlse is (M,).
    # BEGIN SOLUTION
    # START: delta = (do * o).sum(1)  # Your code here: this ignores dlse.
    delta = (do * o).sum(1) - dlse
    # END SOLUTION
    return p * (do @ v.T - delta[:, None])
