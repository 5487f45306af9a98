"""Sweeps the backward pass's tiles on this GPU, for attention/backward_tuning.py's tables.

Each candidate for one kernel runs beside the present choice for the other. Run it with
`python -m warpup.measure.tune_backward`.
"""

from dataclasses import replace
from functools import partial
from itertools import product

import torch
from torch import Tensor

from warpup.attention.backward import backward
from warpup.attention.backward_tuning import BackwardTiles, choose_tiles
from warpup.attention.operators import flash_attention
from warpup.attention.tile_shape import Tile
from warpup.measure.card import benchmark_dtype
from warpup.measure.recordings import Row, median_ms
from warpup.measure.tile_grid import compile_in_parallel
from warpup.measure.timing import time_in_turns
from warpup.measure.tune import TOLERABLE_SPILL
from warpup.measure.workload import Workload
from warpup.runtime.launch import Launch
from warpup.runtime.simulation import Simulation
from warpup.runtime.target import arch_of, using
from warpup.runtime.toolchain import shared_limit

# The side that a program owns, its warps, the side that it steps along, and its stages.
SHAPES = list(product(((64, 4), (128, 4), (128, 8)), (32, 64, 128), (2, 3)))
CANDIDATES = {
    "dq": [Tile(own, step, warps, stages) for (own, warps), step, stages in SHAPES],
    "dkdv": [Tile(step, own, warps, stages) for (own, warps), step, stages in SHAPES],
}
CASES = list(product((64, 128), (False, True)))
LENGTHS = (1024, 4096, 16_384)


def _with(arch: str, dtype: torch.dtype, head_size: int, kernel: str, tile: Tile) -> BackwardTiles:
    present = choose_tiles(arch, dtype, head_size, tma=arch == "sm_90")
    if kernel == "dq":
        return replace(present, dq=tile)
    return BackwardTiles(present.dq._replace(m=max(present.dq.m, tile.m)), tile)


def _run(arch: str, saved: tuple[Tensor, ...], causal: bool, tiles: BackwardTiles) -> None:
    q, k, v, o, lse, do = saved
    options = {"causal": causal, "tma": arch == "sm_90"}
    backward(
        (q, k, v, o, lse), do, None, scale=q.shape[3] ** -0.5, window=None, tiles=tiles, **options
    )


def _build(arch: str, dtype: torch.dtype, size: int, causal: bool, kernel: str, tile: Tile) -> Row:
    q, built = torch.empty(2, 2, LENGTHS[0], size, dtype=dtype), list[Launch]()
    saved = (q, q, q, q, torch.empty(q.shape[:3]), q)
    with using(Simulation(arch, captured=built)):
        _run(arch, saved, causal, _with(arch, dtype, size, kernel, tile))
    spill = built[kernel == "dkdv"].compiled.spill_bytes
    return {"shared": max(one.compiled.shared_bytes for one in built), "spill": spill}


def main() -> None:
    arch, dtype = arch_of(torch.device("cuda")), benchmark_dtype()
    points = [(*case, k, tile) for case in CASES for k in CANDIDATES for tile in CANDIDATES[k]]
    builds = compile_in_parallel(_build, [(arch, dtype, *point) for point in points])
    usable = [
        point
        for point, row in zip(points, builds, strict=True)
        if row["shared"] <= shared_limit() and row["spill"] <= TOLERABLE_SPILL
    ]
    for (head_size, causal), length, kernel in product(CASES, LENGTHS, CANDIDATES):
        workload = Workload.on_grid(length, head_size, causal).fitted()
        q, k, v = workload.inputs()
        o, lse = flash_attention(q, k, v, causal=causal, return_lse=True)
        run = partial(_run, arch, (q, k, v, o, lse, torch.randn_like(o)), causal)
        calls = {
            str(tuple(tile)): partial(run, _with(arch, dtype, head_size, kernel, tile))
            for *case, tile in usable
            if case == [head_size, causal, kernel]
        }
        times = {name: median_ms({"ms": ms}) for name, ms in time_in_turns(calls, 2).items()}
        best = sorted(times, key=times.__getitem__)[:4]
        speeds = (f"{name} {2.5 * workload.flops / times[name] / 1e9:.0f}" for name in best)
        print(f"{workload}, {kernel}, TFLOP/s of the whole pass: {'; '.join(speeds)}", flush=True)


if __name__ == "__main__":
    main()
