"""Lets a `transformers` model run its attention on `flash_attention`."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from warpup.ops.attention.api import flash_attention

NAME = "warpup"
UNSUPPORTED = ("dropout", "softcap", "s_aux", "position_bias", "sliding_window")


def _refuse(what: str) -> NotImplementedError:
    return NotImplementedError(
        f'attn_implementation="{NAME}" does not support {what}. Use "sdpa" or "eager" for this.'
    )


def _padding_mask(
    *,
    q_length: int,
    kv_length: int,
    q_offset: int,
    kv_offset: int,
    mask_function: Callable[..., Any],
    attention_mask: Tensor | None,
    **_: Any,
) -> Tensor | None:
    """Which keys are real tokens, (B, N), or None if all are. No N x N mask is ever built."""
    from transformers.masking_utils import causal_mask_function

    if mask_function is not causal_mask_function:
        raise _refuse("masks other than the causal one (windows, packed sequences, encoders)")
    if q_offset + q_length != kv_offset + kv_length:
        raise _refuse("a cache with unused slots, such as the static cache")
    if attention_mask is None or attention_mask.all():
        return None
    if attention_mask.shape[1] != kv_offset + kv_length:
        raise ValueError(
            f"attention_mask covers {attention_mask.shape[1]} tokens, but there are "
            f"{kv_offset + kv_length}, counting those in the cache."
        )
    return attention_mask[:, kv_offset:].bool()


def _attention(
    module: torch.nn.Module,
    q: Tensor,  # (B, Hq, M, D)
    k: Tensor,  # (B, Hkv, N, D), with the cached tokens first
    v: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    for name in UNSUPPORTED:
        if isinstance(options.get(name), Tensor) or options.get(name):
            raise _refuse(name)
    causal = bool(getattr(module, "is_causal", True) if is_causal is None else is_causal)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return cast(Tensor, flash_attention(q, k, v, causal=causal, scale=scaling))

    if attention_mask is None:
        o = attend(q, k, v)
    elif attention_mask.ndim != 2 or not causal:
        raise _refuse("a ready-made attention mask")
    else:  # each sequence goes alone, with its padding taken out
        o = torch.zeros_like(q)
        for b, keys in enumerate(attention_mask):
            queries, one = keys[-q.shape[2] :], slice(b, b + 1)
            o[one, :, queries] = attend(q[one, :, queries], k[one, :, keys], v[one, :, keys])
    return o.transpose(1, 2).contiguous(), None


def register_with_transformers() -> str:
    """Make `attn_implementation="warpup"` available to causal language models; returns that name.

    Padded batches work. Anything that the kernel would get wrong is refused by name.
    """
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(NAME, _attention)
    AttentionMaskInterface.register(NAME, _padding_mask)
    return NAME
