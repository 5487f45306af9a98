"""RMSNorm's backward pass, in PyTorch."""

from torch import Tensor


def rms_gradients(dy: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """dy and x are (rows, width). Returns dx and dweight."""
    r = (x.square().mean(dim=1, keepdim=True) + eps).rsqrt()
    z = x * r  # the forward pass returned z * weight
    # BEGIN SOLUTION
    # START: dx, dweight = dy * weight * r, weight  # Mend both.
    g = dy * weight
    dx = r * (g - z * (g * z).mean(dim=1, keepdim=True))
    dweight = (dy * z).sum(dim=0)
    # END SOLUTION
    return dx, dweight
