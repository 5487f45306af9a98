"""The Triton kernels' tiles, by architecture. docs/attention.md says how to retune."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from warpup.ops.tiles import Tiles
from warpup.runtime.tensor_maps import tma_can_copy

# Each table is keyed by the largest head size that an entry serves.

# Measured on an H100, with TMA, and keyed by the mask too. At every length from 1,024 to 16,384,
# each entry was within 2% of the fastest of 27 candidates. (128, False) spills a few registers,
# and still beats the best that does not by up to 14%.
HOPPER = {
    (64, False): Tiles(64, 128, 4, 2),
    (64, True): Tiles(64, 128, 4, 2),
    (128, False): Tiles(128, 64, 4, 2),
    (128, True): Tiles(64, 64, 4, 3),
    (256, False): Tiles(128, 64, 8, 2),
    (256, True): Tiles(64, 64, 4, 3),
}

# Not timed: chosen from the compiler's reports, to fit and to spill little or nothing.
A100 = {64: Tiles(128, 64, 8, 3), 128: Tiles(128, 64, 8, 3), 256: Tiles(64, 32, 8, 2)}
# For every other card with tensor cores: these need no more than 99 KB of shared memory.
SAFE = {64: Tiles(64, 64, 4, 2), 128: Tiles(64, 32, 4, 2), 256: Tiles(64, 32, 8, 2)}
# For float32, and for all types on a T4, where Triton multiplies on the ordinary cores: 64 KB.
SCALAR = {64: Tiles(32, 32, 4, 1), 128: Tiles(32, 32, 8, 1), 256: Tiles(16, 16, 8, 1)}


def forward_tiles(
    arch: str, dtype: torch.dtype, head_size: int, *, causal: bool, tma: bool
) -> Tiles:
    size = next(size for size in SAFE if head_size <= size)
    if dtype == torch.float32 or arch == "sm_75":
        return SCALAR[size]
    if tma:
        return HOPPER[size, causal]
    return (A100 if arch == "sm_80" else SAFE)[size]


@dataclass(frozen=True)
class BackwardTiles:
    dq: Tiles  # a program owns m queries, and visits n keys at a time
    dkdv: Tiles  # a program owns n keys, and visits m queries at a time

    def __post_init__(self) -> None:
        if self.dkdv.m > self.dq.m:  # the first kernel pads the rows that the second reads
            raise ValueError(f"dkdv.m must be at most dq.m = {self.dq.m}; got {self.dkdv.m}.")


# Hopper's entries up to 128 were timed on an H100. The rest are chosen to fit and to spill little.
BACKWARD_HOPPER = {
    64: BackwardTiles(Tiles(128, 64, 4, 3), Tiles(64, 64, 4, 2)),
    128: BackwardTiles(Tiles(128, 64, 8, 3), Tiles(64, 64, 4, 2)),
    256: BackwardTiles(Tiles(64, 32, 4, 2), Tiles(32, 64, 8, 2)),
}
# For every other card with tensor cores: these need no more than 99 KB of shared memory.
BACKWARD_SAFE = {
    64: BackwardTiles(Tiles(64, 64, 4, 2), Tiles(32, 64, 4, 2)),
    128: BackwardTiles(Tiles(64, 32, 4, 2), Tiles(32, 64, 4, 2)),
    256: BackwardTiles(Tiles(32, 32, 4, 1), Tiles(16, 32, 8, 1)),
}
# For float32, and for all types on a T4: 64 KB.
BACKWARD_SCALAR = {
    64: BackwardTiles(Tiles(32, 32, 8, 1), Tiles(32, 32, 8, 1)),
    128: BackwardTiles(Tiles(16, 16, 8, 1), Tiles(16, 16, 8, 1)),
    256: BackwardTiles(Tiles(16, 16, 8, 1), Tiles(16, 4, 8, 1)),
}


def backward_tiles(arch: str, dtype: torch.dtype, head_size: int, *, tma: bool) -> BackwardTiles:
    size = next(size for size in BACKWARD_SAFE if head_size <= size)
    if dtype == torch.float32 or arch == "sm_75":
        return BACKWARD_SCALAR[size]
    return (BACKWARD_HOPPER if tma else BACKWARD_SAFE)[size]


def uses_tma(arch: str, tensors: Sequence[Tensor]) -> bool:
    return arch == "sm_90" and tensors[0].itemsize == 2 and all(map(tma_can_copy, tensors))
