"""`warpup.flash_attention`."""

import numbers

import torch
from torch import Tensor

from warpup.ops.attention.autograd import differentiable
from warpup.ops.attention.backends import attend
from warpup.ops.attention.limits import checked_window
from warpup.runtime.arguments import DTYPES, refuse_transforms


def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """softmax(scale * q k^T) v, without ever storing the scores.

    q is (B, Hq, M, D), and k and v are (B, Hkv, N, D), with Hq a multiple of Hkv and D from 16 to
    256. They are float16, bfloat16 or float32, with any strides. CUDA tensors run on their GPU and
    CPU tensors on the simulator.

    `causal` lets query i see keys up to i + N - M, so the last query sees them all. `window`
    narrows that to the last `window` of them. A query that sees no key gets zeros. `scale`
    defaults to 1 / sqrt(D). With `return_lse`, the result is the output and the natural log of
    each row's sum of exp(score): (B, Hq, M), float32.

    Both results are differentiable once, in reverse mode. Under autocast the inputs are cast, as
    SDPA's are.
    """
    # Anything else is left for `attend` to name.
    if all(isinstance(x, Tensor) for x in (q, k, v)) and _is_number_or_none(scale):
        refuse_transforms({"q": q, "k": k, "v": v})
        q, k, v = _autocast(q), _autocast(k), _autocast(v)
        wanted = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
        if (wanted or torch.compiler.is_compiling()) and q.device == k.device == v.device:
            scale = None if scale is None else float(scale)
            o, lse = differentiable(q, k, v, bool(causal), scale, checked_window(window, causal))
            return (o, lse) if return_lse else o
    with torch.no_grad():  # an operator would cost more of Python's time, and an unwanted lse
        o, lse = attend(q, k, v, causal, scale, window, with_lse=return_lse)
    return o if lse is None else (o, lse)


def _is_number_or_none(scale: object) -> bool:
    return scale is None or isinstance(scale, (float, numbers.Real))


def _autocast(x: Tensor) -> Tensor:
    kind = x.device.type
    if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind) and x.dtype in DTYPES:
        return x.to(torch.get_autocast_dtype(kind))
    return x
