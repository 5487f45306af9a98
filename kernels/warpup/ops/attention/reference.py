"""Attention and its gradients the slow, sure way, and checks of a kernel's against them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warpup.ops.accuracy import assert_close, verdict
from warpup.ops.attention.limits import checked_window
from warpup.runtime.devices import seeded


def visibility(
    queries: int, keys: int, *, causal: bool, window: int | None, device: torch.device
) -> Tensor:
    """(queries, keys): whether each query sees each key. The last query goes with the last key."""
    window = checked_window(window, causal)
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
    options: dict[str, Any] = {"causal": causal, "scale": scale, "window": window}
    return verdict(o, lambda dtype: reference(q, k, v, dtype=dtype, **options)[0], q.dtype)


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


def reference_gradients(
    inputs: Sequence[Tensor],
    do: Tensor,
    dlse: Tensor | None = None,
    *,
    dtype: torch.dtype = torch.float64,
    **options: Any,
) -> tuple[Tensor, ...]:
    """dQ, dK and dV, by autograd. It would give NaN for a query that sees no key, so those are
    left out, and get zeros."""
    q, k, v = leaves = [x.detach().to(dtype).requires_grad_() for x in inputs]
    mask = {"causal": options.get("causal", False), "window": options.get("window")}
    seeing = visibility(q.shape[2], k.shape[2], **mask, device=q.device).any(1)
    given = [g[:, :, seeing].to(dtype) for g in (do, dlse) if g is not None]
    with torch.enable_grad():
        outputs = reference(q[:, :, seeing], k, v, dtype=dtype, **options)
    return torch.autograd.grad(outputs[: len(given)], leaves, given)


def check_gradients(
    got: Sequence[Tensor | None],
    inputs: Sequence[Tensor],
    do: Tensor,
    dlse: Tensor | None = None,
    **options: Any,
) -> str:
    """Raise unless `got` is dQ, dK and dV to within rounding. One that is None is not checked."""
    exact, plain = (
        reference_gradients(inputs, do, dlse, dtype=dtype, **options)
        for dtype in (torch.float64, do.dtype)
    )
    errors = []
    for name, ours, *references in zip(("dQ", "dK", "dV"), got, exact, plain, strict=True):
        if ours is not None:
            try:
                errors.append("{} {:.1e} of {:.1e}".format(name, *assert_close(ours, *references)))
            except AssertionError as error:
                raise AssertionError(f"{name}: {error}") from None
    return f"Right. The largest errors against float64, of those allowed: {', '.join(errors)}."
