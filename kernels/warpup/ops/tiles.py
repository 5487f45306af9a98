"""A kernel's tile sizes and launch options."""

from dataclasses import dataclass

import torch

from warpup.hardware.cards import capability
from warpup.runtime.target import arch_of

SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
WARPS = (1, 2, 4, 8, 16)
MAX_STAGES = 8


@dataclass(frozen=True)
class Tiles:
    m: int  # queries in a program's tile; in paged attention, (token, query head) pairs
    n: int  # keys in each step of its loop
    warps: int = 4  # that share the program's work
    stages: int = 2  # how many of the loop's steps overlap: 1 loads a tile only when it is needed

    def __post_init__(self) -> None:
        allowed = {"m": SIZES, "n": SIZES, "warps": WARPS, "stages": range(1, MAX_STAGES + 1)}
        for name, values in allowed.items():
            value = getattr(self, name)
            if not isinstance(value, int) or value not in values:
                raise ValueError(
                    f"Tiles.{name} must be one of {', '.join(map(str, values))}; got {value!r}."
                )

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "num_stages": self.stages}

    @property
    def keywords(self) -> dict[str, int]:
        """The same, and the sizes, for a kernel that calls them BLOCK_M and BLOCK_N."""
        return {"BLOCK_M": self.m, "BLOCK_N": self.n, **self.options}

    @staticmethod
    def starter(like: torch.Tensor) -> "Tiles":
        """Modest tiles that fit the card that `like`, a (B, H, N, D) tensor, would run on."""
        head_size = like.shape[-1]
        # Without tensor cores every product's operands pass through registers.
        if like.dtype == torch.float32 or capability(arch_of(like.device)) < 80:
            return Tiles(32, 32, 4 if head_size <= 64 else 8) if head_size <= 128 else Tiles(16, 16)
        return Tiles(64, 64) if head_size <= 128 else Tiles(32, 32)
