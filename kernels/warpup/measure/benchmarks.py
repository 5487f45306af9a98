"""The attention benchmarks: the grid, the chapters' steps, and the unfused kernels one by one."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from itertools import product

import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from tqdm import tqdm

from warpup.attention.by_hand import by_hand
from warpup.attention.dispatch import on_hopper, triton_attention
from warpup.attention.hopper.launching import STEPS as HOPPER_STEPS
from warpup.attention.operators import flash_attention
from warpup.attention.steps.plain import plain
from warpup.attention.tiles import Tiles
from warpup.hardware.cards import capability
from warpup.measure.card import benchmark_arch, benchmark_device, benchmark_dtype
from warpup.measure.contenders import BACKENDS, Attention, compete, describe, peers
from warpup.measure.flashinfer_peer import flashinfer_peer
from warpup.measure.recordings import Row
from warpup.measure.timing import host_microseconds, time_in_turns
from warpup.measure.workload import Workload

GRID = [
    Workload.on_grid(length, head_size, causal)
    for head_size, causal, length in product((64, 128), (False, True), (1024, 4096, 16_384))
]
# Lengths that no tile divides, and single sequences. Nothing was tuned on these.
OFF_GRID = [
    Workload(batch, 2048 // head_size, length, head_size, causal)
    for head_size, causal, (batch, length) in product(
        (64, 128), (False, True), ((16, 1000), (3, 5000), (1, 1024), (1, 4096))
    )
]
STEPS = ("plain", "unfused", "fused", "skipping", "diagonal", "base2", "ordered")
TUNED = Tiles(128, 128, warps=8, stages=3)  # the tile chapter's choice for an H100
# The chapters' workloads. The last has so few programs that the order in which they start shows.
STEP_WORKLOADS = {
    "unmasked": Workload(),
    "causal": Workload(causal=True),
    "window": Workload(causal=True, window=256),
    "few": Workload(batch=1, heads=2, length=16_384, causal=True),
}


def step(name: str) -> Attention:
    function: Attention = getattr(import_module(f"warpup.attention.steps.{name}"), name)
    return function


def attention_grid() -> list[Row]:
    functions: dict[str, Attention] = {
        "flash_attention": flash_attention,
        "Triton": triton_attention,
        **peers(),
    }
    rows = []
    for shape in map(Workload.fitted, tqdm(GRID, "timing")):
        rows += compete(functions | flashinfer_peer(shape) | {"plain": plain}, shape)
    return rows


def _host_time(name: str, shape: Workload) -> float:
    inputs = shape.inputs()
    if name not in BACKENDS:
        return host_microseconds(partial(flash_attention, *inputs, causal=shape.causal))
    with sdpa_kernel(BACKENDS[name]):  # outside the loop: a program would choose once
        sdpa = partial(scaled_dot_product_attention, *inputs, is_causal=shape.causal)
        return host_microseconds(sdpa)


def off_grid() -> list[Row]:
    functions: dict[str, Attention] = {"flash_attention": flash_attention, **peers()}
    return [
        row | {"host_us": _host_time(row["name"], shape)}
        for shape in map(Workload.fitted, tqdm(OFF_GRID, "timing"))
        for row in compete(functions, shape)
    ]


def steps() -> list[Row]:
    rows = []
    for workload in tqdm(STEP_WORKLOADS.values(), "timing"):
        names = STEPS[STEPS.index("skipping") :] if workload.window else STEPS
        functions = {name: step(name) for name in names}
        if capability(benchmark_arch()) >= 90:
            functions["tuned"] = partial(step("ordered"), tiles=TUNED)
        if not workload.window:
            functions |= {"triton_attention": triton_attention, "wide": by_hand}
        if workload == STEP_WORKLOADS["causal"] and benchmark_arch() == "sm_90":
            functions |= {name: partial(on_hopper, step=name) for name in HOPPER_STEPS[:-1]}
        functions |= {"flash_attention": flash_attention, **({} if workload.window else peers())}
        rows += compete(functions, workload.fitted())
    return rows


def unfused_parts(kernels: Mapping[str, Callable[..., Tensor]] | None = None) -> list[Row]:
    """`scores`, `weights` and `mix` alone, with a copy and a matrix product as the card's roofs."""
    kernels = kernels or {name: step(name) for name in ("scores", "weights", "mix")}
    workload = Workload().fitted()
    q, k, v = workload.inputs()
    s = kernels["scores"](q, k)
    p = kernels["weights"](s)
    square = torch.randn(8192, 8192, dtype=benchmark_dtype(), device=benchmark_device())
    work = {  # the call, the bytes that it must move, and the FLOPs of its matrix product
        "scores": (partial(kernels["scores"], q, k), 2 * q.nbytes + s.nbytes, workload.flops / 2),
        "weights": (partial(kernels["weights"], s), 2 * s.nbytes, 0),
        "mix": (partial(kernels["mix"], p, v), 2 * v.nbytes + p.nbytes, workload.flops / 2),
        "copy": (p.clone, 2 * p.nbytes, 0),
        "matmul": (partial(torch.matmul, square, square), 3 * square.nbytes, 2 * 8192**3),
    }
    samples = time_in_turns({name: call for name, (call, _, _) in work.items()})
    return [
        {"name": name, **describe(workload), "bytes": moved, "flops": flops, "ms": samples[name]}
        for name, (_, moved, flops) in work.items()
    ]
