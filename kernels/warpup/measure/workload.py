"""The shape of one attention benchmark, and how to fit it to the card at hand."""

from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

from torch import Tensor

from warpup.measure.card import benchmark_device, benchmark_dtype, small_card
from warpup.measure.recordings import Row
from warpup.ops.attention.reference import random_inputs
from warpup.runtime.arguments import dtype_name

GRID_TOKENS, GRID_WIDTH = 16_384, 2048  # batch x length, and heads x head size


@dataclass(frozen=True)
class Workload:
    """The default is the shape on which the chapters compare their steps."""

    batch: int = 4
    heads: int = 16
    length: int = 4096
    head_size: int = 128
    causal: bool = False
    window: int | None = None

    @classmethod
    def on_grid(
        cls, length: int, head_size: int, causal: bool, window: int | None = None
    ) -> "Workload":
        """The convention of the FlashAttention papers: 16,384 tokens of a model 2,048 wide."""
        return cls(
            GRID_TOKENS // length, GRID_WIDTH // head_size, length, head_size, causal, window
        )

    def __str__(self) -> str:
        mask = f"window of {self.window}" if self.window else "causal" if self.causal else "no mask"
        return (
            f"B = {self.batch}, H = {self.heads}, N = {self.length}, D = {self.head_size}, {mask}"
        )

    @property
    def options(self) -> dict[str, Any]:
        return {"causal": self.causal} | ({"window": self.window} if self.window else {})

    @property
    def flops(self) -> float:
        """Of the two matrix products, over the scores that the mask keeps."""
        reach = min(self.window or self.length, self.length)
        pairs = reach * (self.length - reach / 2) if self.causal else self.length**2
        return 4 * self.batch * self.heads * self.head_size * pairs

    def fitted(self) -> "Workload":
        """With a quarter of the heads on a small card, where it would be slow or not fit."""
        return replace(self, heads=max(self.heads // 4, 1)) if small_card() else self

    def inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        shape = (self.batch, self.heads, self.length, self.head_size)
        return random_inputs(*shape, dtype=benchmark_dtype(), device=benchmark_device())


def describe(workload: Workload) -> Row:
    return asdict(workload) | {"dtype": dtype_name(benchmark_dtype())}


def workload_of(row: Row) -> Workload:
    return Workload(**{name: row[name] for name in Workload.__dataclass_fields__})


GRID = [
    Workload.on_grid(length, head_size, causal)
    for head_size, causal, length in product((64, 128), (False, True), (1024, 4096, 16_384))
]
# The chapters' workloads. The last has so few programs that the order in which they start shows.
STEP_WORKLOADS = {
    "unmasked": Workload(),
    "causal": Workload(causal=True),
    "window": Workload(causal=True, window=256),
    "few": Workload(batch=1, heads=2, length=16_384, causal=True),
}
CAUSAL = STEP_WORKLOADS["causal"]
