"""Checks that the attention operators share. Every error names the argument."""

import math
import numbers

MIN_HEAD_SIZE, MAX_HEAD_SIZE = 16, 256


def check_head_size(size: int) -> None:
    if not MIN_HEAD_SIZE <= size <= MAX_HEAD_SIZE:
        raise ValueError(
            f"The head size D of q, k and v must be from {MIN_HEAD_SIZE} to {MAX_HEAD_SIZE}; "
            f"got {size}."
        )


def checked_window(window: int | None, causal: bool) -> int | None:
    if window is None:
        return None
    if isinstance(window, bool) or not isinstance(window, numbers.Integral) or window < 1:
        raise ValueError(f"window must be an integer, 1 or more; got {window!r}.")
    if not causal:
        raise ValueError("window needs causal=True: each query sees its last `window` keys.")
    return int(window)


def checked_scale(scale: float | None, head_size: int) -> float:
    if scale is None:
        return float(head_size**-0.5)
    if not isinstance(scale, numbers.Real) or not math.isfinite(scale):
        raise ValueError(f"scale must be a finite number; got {scale!r}.")
    return float(scale)
