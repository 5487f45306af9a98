"""Times the backward pass alone: `flash_attention`'s on the grid, and the teaching steps."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor
from tqdm import tqdm

from warpup.attention.operators import flash_attention
from warpup.measure.benchmarks import GRID, STEP_WORKLOADS, step
from warpup.measure.contenders import Attention, describe, peers
from warpup.measure.recordings import Row
from warpup.measure.timing import peak_bytes, time_in_turns
from warpup.measure.workload import Workload

STEPS = ("dq", "dkdv", "atomic")
WORKLOAD = STEP_WORKLOADS["causal"]
PRODUCTS = {"dq": 3, "dkdv": 4}  # a whole backward pass is credited with 5, whatever it does


def _backward_of(attention: Attention, workload: Workload, do: Tensor) -> Callable[[], object]:
    leaves = [x.requires_grad_() for x in workload.inputs()]
    o = attention(*leaves, **workload.options)
    return partial(torch.autograd.grad, o, leaves, do, retain_graph=True)


def race(workload: Workload, kernels: Mapping[str, Callable[..., Tensor]]) -> list[Row]:
    """Teaching `kernels`, which are handed lse and delta, beside the whole passes."""
    workload = workload.fitted()
    q, k, v = workload.inputs()
    o, lse = flash_attention(q, k, v, return_lse=True, **workload.options)
    do = torch.randn_like(o)
    given = (q, k, v, do, lse, (o.float() * do).sum(3))
    calls: dict[str, Callable[[], object]] = {
        name: partial(kernel, *given, **workload.options) for name, kernel in kernels.items()
    }
    whole: dict[str, Attention] = {"flash_attention": flash_attention, **peers()}
    calls |= {name: _backward_of(attention, workload, do) for name, attention in whole.items()}
    return [
        {
            "name": name,
            **describe(workload),
            "flops": workload.flops * PRODUCTS.get(name, 5) / 2,
            "peak_bytes": peak_bytes(calls[name]),
            "ms": samples,
        }
        for name, samples in time_in_turns(calls).items()
    ]


def grid() -> list[Row]:
    return [row for shape in tqdm(GRID, "timing") for row in race(shape, {})]


def every_step() -> list[Row]:
    return race(WORKLOAD, {name: step(name) for name in STEPS})
