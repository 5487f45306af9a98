"""Attention computed the slow, sure way, and the test of whether a kernel is close enough to it."""

import torch
from torch import Tensor

from warpup.attention.arguments import check_window
from warpup.runtime.target import seeded


def visibility(
    queries: int, keys: int, *, causal: bool, window: int | None, device: torch.device
) -> Tensor:
    """(queries, keys): whether each query sees each key. The last query goes with the last key."""
    check_window(window, causal)
    own_key = torch.arange(keys - queries, keys, device=device)
    age = own_key[:, None] - torch.arange(keys, device=device)[None, :]
    if not causal:
        return torch.ones_like(age, dtype=torch.bool)
    return age >= 0 if window is None else (age >= 0) & (age < window)


def reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    dtype: torch.dtype = torch.float64,
) -> tuple[Tensor, Tensor]:
    """The output and the log-sum-exp of `flash_attention`, with every tensor held in `dtype`."""
    group = q.shape[1] // k.shape[1]
    k, v = (x.to(dtype).repeat_interleave(group, dim=1) for x in (k, v))
    visible = visibility(q.shape[2], k.shape[2], causal=causal, window=window, device=q.device)
    s = q.to(dtype) @ k.transpose(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    s = s.masked_fill(~visible, -torch.inf)
    p = s.softmax(dim=3).masked_fill(~visible, 0)  # a row that sees nothing gives zeros
    return p @ v, s.logsumexp(dim=3)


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


def check(
    o: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
) -> str:
    """Raise unless `o` is the attention of q, k and v to within rounding; say how close it is."""
    exact, plain = (
        reference(q, k, v, causal=causal, scale=scale, window=window, dtype=dtype)[0]
        for dtype in (torch.float64, q.dtype)
    )
    error, allowed = assert_close(o, exact, plain)
    return f"Right: the largest error against float64 is {error:.1e}, and {allowed:.1e} is allowed."


def random_inputs(
    *shape: int,
    dtype: torch.dtype = torch.float16,
    device: torch.device | str = "cpu",
    seed: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Seeded, normally distributed q, k and v of one (B, H, N, D) shape."""
    generator = seeded(device, seed)
    q, k, v = (torch.randn(shape, generator=generator, dtype=dtype, device=device) for _ in "qkv")
    return q, k, v
