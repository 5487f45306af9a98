"""The workloads of Part I, and their timing beside PyTorch and a device copy of as many bytes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

import warpup.basics as basics
from warpup.measure.card import benchmark_device
from warpup.measure.recordings import Row
from warpup.measure.timing import time_in_turns
from warpup.runtime.devices import seeded

PYTORCH, COPY = "PyTorch", "copy"
TORCH: dict[str, Callable[..., Tensor]] = {
    "vector_add": torch.add,
    "matrix_add": torch.add,
    "transpose": lambda x: x.T.contiguous(),
    "softmax": lambda x: x.softmax(dim=1),
    "conv1d": lambda x, w: torch.nn.functional.conv1d(x[None, None], w[None, None])[0, 0],
    "matmul": torch.matmul,
}


@dataclass(frozen=True)
class Case:
    family: str
    shapes: tuple[tuple[int, ...], ...]  # of the arguments
    flops: int

    def inputs(self, device: torch.device | str) -> list[Tensor]:
        generator = seeded(device)
        return [torch.randn(shape, generator=generator, device=device) for shape in self.shapes]

    @property
    def bytes(self) -> int:
        """Each input read once, and the output, which is as large as the first, written once."""
        return 4 * sum(map(prod, (*self.shapes, self.shapes[0])))

    def step(self, step: object) -> Callable[..., Tensor]:
        return partial(getattr(basics, self.family), step=step)


# The largest holds under 6 GB at once, which every supported card has room for.
CASES = {
    "vector_add": Case("vector_add", ((2**27,),) * 2, 2**27),
    "matrix_add": Case("matrix_add", ((8192, 16_384),) * 2, 2**27),
    "transpose": Case("transpose", ((16_384, 16_384),), 0),
    "softmax": Case("softmax", ((16_384, 16_384),), 5 * 2**28),
    "softmax_1024": Case("softmax", ((262_144, 1024),), 5 * 2**28),
    "conv1d": Case("conv1d", ((2**26,), (15,)), 2 * 15 * 2**26),
    "matmul": Case("matmul", ((4096, 4096),) * 2, 2 * 4096**3),
}
# Ragged on purpose, so that partial warps and tiles are counted too.
SMALL = {
    family: replace(CASES[family], shapes=shapes)
    for family, shapes in {
        "vector_add": ((5003,),) * 2,
        "matrix_add": ((100, 130),) * 2,
        "transpose": ((100, 150),),
        "softmax": ((40, 300),),
        "conv1d": ((5000,), (15,)),
        "matmul": ((130, 40), (40, 136)),
    }.items()
}


@contextmanager
def true_float32() -> Iterator[None]:
    backends: tuple[Any, ...] = (torch.backends.cuda.matmul, torch.backends.cudnn)
    before = [backend.allow_tf32 for backend in backends]
    try:
        for backend in backends:
            backend.allow_tf32 = False
        yield
    finally:
        for backend, allowed in zip(backends, before, strict=True):
            backend.allow_tf32 = allowed


def time_case(name: str, functions: Mapping[str, Callable[..., Tensor]]) -> list[Row]:
    case = CASES[name]
    inputs = case.inputs(benchmark_device())
    source = torch.randn(case.bytes // 8 // 1024 * 1024, device=benchmark_device())
    calls = {step: partial(function, *inputs) for step, function in functions.items()}
    calls |= {PYTORCH: partial(TORCH[case.family], *inputs), COPY: partial(torch.clone, source)}
    with true_float32():
        samples = time_in_turns(calls)
    common = {"case": name, "shapes": [list(shape) for shape in case.shapes]}
    ours = {"bytes": case.bytes, "flops": case.flops}
    copy = {"bytes": 2 * source.nbytes, "flops": 0}
    return [
        {"name": step, **common, **(copy if step == COPY else ours), "ms": ms}
        for step, ms in samples.items()
    ]


def sizes(row: Row) -> str:
    texts = (" x ".join(f"{n:,}" for n in shape) for shape in row["shapes"])
    return f"size {' and '.join(dict.fromkeys(texts))}"
