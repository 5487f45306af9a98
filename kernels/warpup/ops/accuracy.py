"""The test of whether a kernel's result is close enough to a float64 reference."""

from collections.abc import Callable

import torch
from torch import Tensor


def assert_close(got: Tensor, exact: Tensor, plain: Tensor) -> tuple[float, float]:
    """Allow twice the error of `plain`, PyTorch's result in the same dtype, plus four units in the
    last place of the largest output. Returns the error and the allowance."""
    if got.shape != exact.shape:
        raise AssertionError(f"The shape is {tuple(got.shape)}; expected {tuple(exact.shape)}.")
    if exact.isnan().any() or plain.isnan().any():
        raise AssertionError("The reference holds NaN, so nothing can be checked against it.")
    if exact.numel() == 0:
        return 0.0, 0.0

    def errors(x: Tensor) -> Tensor:  # equal infinities agree; NaN agrees with nothing
        return torch.where(x == exact, 0, (x - exact).abs().nan_to_num(torch.inf, torch.inf))

    largest = exact.nan_to_num(posinf=0, neginf=0).abs().max()
    last_place = torch.finfo(got.dtype).eps * largest.log2().floor().exp2()
    allowed, error = float(2 * errors(plain).max() + 4 * last_place), errors(got)
    if not error.max() <= allowed < torch.inf:
        at = tuple(int(index) for index in torch.unravel_index(error.argmax(), error.shape))
        raise AssertionError(
            f"Element {at} is {got[at].item():.6g}, and the float64 reference has "
            f"{exact[at].item():.6g}: a difference of {error[at].item():.2g}, where rounding "
            f"explains up to {allowed:.2g}."
        )
    return float(error.max()), allowed


def verdict(got: Tensor, reference: Callable[[torch.dtype], Tensor], dtype: torch.dtype) -> str:
    """Raise unless `got` is right to within the rounding of `dtype`; say how close it is."""
    error, allowed = assert_close(got, reference(torch.float64), reference(dtype))
    return f"Right: the largest error against float64 is {error:.1e}, and {allowed:.1e} is allowed."
