"""The tiles and splits that `paged_attention` uses. docs/serving.md says how to retune."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from warpup.hardware.rounding import ceil_div, next_power_of_2
from warpup.ops.tiles import Tiles
from warpup.runtime.target import target_for


class Plan(NamedTuple):
    decode: Tiles
    prefill: Tiles
    splits: int  # programs that share the keys of one decoding sequence


# Measured on an H100, for 16-bit types and head sizes up to 128.
HOPPER_DECODE = Tiles(16, 32, 4, 5)
HOPPER_PREFILL = Tiles(128, 64, 8, 5)
PROGRAMS_PER_SM = 3  # the keys are split until there are about this many

# Not timed: chosen to fit. Keyed by the largest head size that they serve.
SAFE_DECODE = {128: Tiles(16, 64, 4, 3), 256: Tiles(16, 32, 4, 3)}
SAFE_PREFILL = {128: Tiles(64, 32, 4, 3), 256: Tiles(64, 32, 8, 3)}
# For float32, and on a T4, where Triton multiplies on the ordinary cores.
SCALAR = {128: Tiles(16, 32, 8, 1), 256: Tiles(16, 16, 8, 1)}

MIN_SPLIT_KEYS, MAX_SPLITS = 256, 128


def choose_splits(programs: int, longest: int, sms: int, per_sm: int = PROGRAMS_PER_SM) -> int:
    """`programs` is sequences x KV heads. `longest` is the most keys that the table could name."""
    splits = min(per_sm * sms // programs, ceil_div(longest, MIN_SPLIT_KEYS), MAX_SPLITS)
    return max(splits, 1)


def choose_plan(arch: str, q: Tensor, group: int, table: torch.Size, block_size: int) -> Plan:
    _, heads, head_size = q.shape
    splits = choose_splits(
        table[0] * heads // group, table[1] * block_size, target_for(q.device).sms
    )
    size = 128 if head_size <= 128 else 256
    if q.dtype == torch.float32 or arch == "sm_75":
        prefill = SCALAR[size]  # with no 16-row instruction to fill, a decode needs no padding
        decode = replace(prefill, m=min(next_power_of_2(group), prefill.m))
    elif arch == "sm_90" and size == 128:
        decode, prefill = HOPPER_DECODE, HOPPER_PREFILL
    else:
        decode, prefill = SAFE_DECODE[size], SAFE_PREFILL[size]
    return Plan(decode, prefill, splits)
