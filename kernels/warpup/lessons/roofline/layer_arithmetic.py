"""The FLOPs and bytes of a GPT's layer, by hand. The tests hold the profiler to the same sums."""

from typing import NamedTuple


class Cost(NamedTuple):
    flops: int
    bytes: int


def layer_costs(
    width: int, phase: str, batch: int, length: int, itemsize: int, weight_size: int | None = None
) -> dict[str, Cost]:
    """By part: "linear", "attention" and "rest". `weight_size` is for quantized weights."""
    d = width
    tokens = batch * length if phase == "prefill" else batch
    pairs = batch * length * (length + 1) // 2 if phase == "prefill" else batch * length
    weights = 12 * d * d * (weight_size or itemsize)
    # In vectors of d numbers for each token: the linear layers read 7 and write 9; the rest are
    # two norms (4), the write to the cache (4), the GELU (8) and two additions (6).
    statistics = 2 * 2 * 4 * tokens  # each norm also writes two float32 numbers a token
    return {
        "linear": Cost(24 * tokens * d * d, weights + (16 * tokens + 9) * d * itemsize),
        "attention": Cost(4 * pairs * d, 2 * (tokens + batch * length) * d * itemsize),
        "rest": Cost(48 * tokens * d, (22 * tokens + 4) * d * itemsize + statistics),
    }


def crossing_batch(width: int, ridge: float, itemsize: int, weight_size: int) -> int | None:
    """The least batch at which decode's linear layers are compute-bound, if there is one."""
    none, one = (layer_costs(width, "decode", b, 1, itemsize, weight_size) for b in (0, 1))
    fixed = none["linear"].bytes  # the weights and biases
    # The FLOPs that each sequence has to spare, after paying for its own inputs and outputs.
    spare = one["linear"].flops - ridge * (one["linear"].bytes - fixed)
    return int(ridge * fixed / spare) + 1 if spare > 0 else None
