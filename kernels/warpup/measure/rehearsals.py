"""What stands for each experiment whose own function cannot be rehearsed, or would take long."""

from dataclasses import astuple, replace

import torch

from warpup.attention.dispatch import on_hopper
from warpup.attention.operators import _backward
from warpup.attention.tiles import Tiles
from warpup.measure import (
    backward_runs,
    bank_probes,
    benchmarks,
    by_hand_counters,
    capacity_runs,
    cost_fit,
    counters,
    engine_runs,
    hopper_runs,
    layer_runs,
    machine_runs,
    paging_runs,
    prefix_runs,
    roofline_runs,
    roofs,
    step_runs,
    tile_grid,
)
from warpup.measure.card import benchmark_arch, benchmark_device, benchmark_dtype, small_card
from warpup.measure.fingerprint import code_digest
from warpup.measure.workload import Workload
from warpup.runtime.compiler import compile
from warpup.serving import workloads
from warpup.serving.random_models import SHAPES, random_model
from warpup.serving.runner import Runner


def machine() -> object:
    m = machine_runs
    probes = [
        m.probe("where_and_when"),
        m.probe("chase"),
        m.probe("chase", "chase_shared"),
        m.probe("read_all", "read_floats"),
        m.probe("read_all", "read_float4s"),
        m.probe("every_nth"),
    ]
    code = [code_digest(compile(probe, arch=benchmark_arch())) for probe in probes]
    return code, m.STAY_NS, m.CHAIN_KB, [*m.LEVEL_BYTES.values()], m.STRIDES


def roofline() -> object:
    """Its kernels are PyTorch's. What is ours is the workload, and each operator's counts."""
    r, device, dtype = roofline_runs, benchmark_device(), benchmark_dtype()
    rows = r.gelu_rows([r.gelu_by_steps, r.gelu_fused], device, dtype) + r.case_rows(
        r.CASES, device, dtype
    )
    return (
        [(row["flops"], row["bytes"], row["calls"]) for row in rows],
        roofs.COPY_BYTES["cuda"],
        roofs.SIDES["cuda"],
    )


def basic_counters() -> object:
    for size in ("small", "full"):
        for _, case, step in counters._launches(size):
            case.step(step)(*case.inputs(benchmark_device()))
    for probe in bank_probes.probes():
        bank_probes.launch(probe, "meta")
    return [probe.addresses for probe in bank_probes.probes()]


def hand_counters() -> None:
    for case in by_hand_counters.CASES:
        by_hand_counters.launch(case, "meta")


def hopper_counters() -> None:
    for case, _, kernel in hopper_runs._profiled():
        shape = hopper_runs.WORKLOADS[case]
        on_hopper(*shape.inputs(), causal=shape.causal, step=kernel)


def hopper_settings() -> object:
    hopper_runs.settings(
        [
            (64, 3, 4, "dealt"),
            (64, 1, 1, "heads"),
            (128, 2, 2, "sections"),
            (128, 1, 3, "everything"),
        ]
    )
    return hopper_runs.SETTINGS


FEW = [
    (64, "window", Tiles(32, 64, 4, 1)),
    (128, "causal", Tiles(64, 32, 8, 1)),
    (64, "none", Tiles(64, 64, 4, 3)),
]


def _axes() -> object:
    g = tile_grid
    return g.SIZES, g.WARPS, g.STAGES, g.HEAD_SIZES, g.LENGTHS, g.WINDOW


def tiles() -> object:
    for head_size, mask, tiles in FEW:
        shape = Workload.on_grid(tile_grid.LENGTHS[-1], head_size, *tile_grid.MASKS[mask])
        tile_grid.time_settings(shape.fitted(), [tiles])
    return _axes()


def tile_builds() -> object:
    ordered = benchmarks.step("ordered")
    return [
        code_digest(tile_grid.compile_setting(ordered, arch, *point))
        for arch in tile_grid.ARCHS
        for point in FEW
    ], _axes()


def _gradients(workload: Workload) -> None:
    q, k, v = workload.fitted().inputs()
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    _backward._init_fn(q, k, v, workload.causal, None, None, q, lse, q, None)


def backward() -> None:
    for workload in benchmarks.GRID:
        _gradients(workload)


def backward_steps() -> None:
    _gradients(backward_runs.WORKLOAD)
    q, k, v = backward_runs.WORKLOAD.fitted().inputs()
    rows = q.new_empty(q.shape[:3], dtype=torch.float32)
    for name in backward_runs.STEPS:
        benchmarks.step(name)(q, k, v, q, rows, rows, causal=True)


def _steps(model: str) -> object:
    runner = Runner(random_model(SHAPES[model], benchmark_dtype(), "meta"), 4096, 16, 0, 256)
    for sizes in ((1, 1, True), (256, 256, True), (2048, 32, False)):
        runner._forward(runner.table, *sizes)
    return astuple(SHAPES[model])


def engine() -> object:
    e = engine_runs
    return _steps(e.MODEL), e.workload(e.REQUESTS // 16 if small_card() else e.REQUESTS, 0)


def step_costs() -> object:
    return [*map(_steps, step_runs._models())], step_runs.COSTED


def stall() -> object:
    s = step_runs
    return _steps(s._models()[-1]), s.STREAMS, s.CONTEXT, s.PROMPT, s.STALLS, s.BUDGETS


def step_profiles() -> object:
    return _steps("0.6B"), step_runs.PROFILED


def paging() -> object:
    p, model = paging_runs, cost_fit.fitted("7B")
    trace = p.short_chats(40)
    rows = [*p.load_rows("", trace, model, 300), *p.sharing_rows("", trace.head(3))]
    return (
        [[*row.values()] for row in rows],
        str(model),
        p.REQUESTS,
        p.FORKED_REQUESTS,
        p.RATES,
        p.PAPER_BLOCKS,
    )


def prefix() -> object:
    model = replace(cost_fit.fitted("7B"), num_blocks=400)
    return [[*row.values()] for row in prefix_runs.trace_rows(workloads.multi_turn(10), model)]


def capacity() -> object:
    c, model = capacity_runs, cost_fit.fitted("7B")
    loads = [[*c._serve(workloads.chat(40), policy, model, 20.0).values()] for policy in c.POLICIES]
    return (
        loads,
        str(model),
        [*c.targets(model.cost).values()],
        c.SECONDS,
        c.MOST_REQUESTS,
        c.QUEUEING_S,
    )


def layers() -> None:
    """On meta tensors, PyTorch would not call the code of the operator that trains."""
    layer_runs.rows(device="cpu")


STANDING_IN = {
    "layers": layers,
    "machine": machine,
    "roofline": roofline,
    "counters": basic_counters,
    "tiles": tiles,
    "tile-builds": tile_builds,
    "by-hand-counters": hand_counters,
    "backward": backward,
    "backward-steps": backward_steps,
    "hopper-settings": hopper_settings,
    "hopper-counters": hopper_counters,
    "engine": engine,
    "step-costs": step_costs,
    "stall": stall,
    "step-profiles": step_profiles,
    "paging": paging,
    "prefix": prefix,
    "capacity": capacity,
}
