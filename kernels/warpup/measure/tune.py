"""Sweeps the tiles of `flash_attention`'s kernel on this GPU, for attention/tuning.py's tables.

Run it with `python -m warpup.measure.tune`.
"""

from functools import partial
from itertools import product

import torch
from torch import Tensor

from warpup.attention.forward import forward
from warpup.attention.tiles import Tiles
from warpup.measure.card import benchmark_dtype
from warpup.measure.contenders import Attention, compete, peers
from warpup.measure.recordings import Row, median_ms
from warpup.measure.tile_grid import compile_in_parallel
from warpup.measure.workload import Workload
from warpup.runtime.compiler import compile
from warpup.runtime.target import arch_of
from warpup.runtime.toolchain import shared_limit

CANDIDATES = [
    Tiles(m, n, warps, stages)
    for (m, warps), n, stages in product(((64, 4), (128, 4), (128, 8)), (32, 64, 128), (2, 3, 4))
]
CASES = list(product((64, 128, 256), (False, True)))
LENGTHS = (1024, 2048, 4096, 16_384)
TOLERABLE_SPILL = 128  # bytes


def _attend(tiles: Tiles, arch: str, q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    o, scale, tma = torch.empty_like(q), q.shape[3] ** -0.5, arch == "sm_90"
    forward(q, k, v, o, None, causal=causal, scale=scale, window=None, tiles=tiles, tma=tma)
    return o


def _build(arch: str, dtype: torch.dtype, head_size: int, causal: bool, tiles: Tiles) -> Row:
    q = torch.empty(2, 2, LENGTHS[0], head_size, dtype=dtype)
    compiled = compile(partial(_attend, tiles, arch), q, q, q, causal=causal, arch=arch)
    return {"shared": compiled.shared_bytes, "spill": compiled.spill_bytes}


def main() -> None:
    arch = arch_of(torch.device("cuda"))
    points = [(arch, benchmark_dtype(), *case, tiles) for case in CASES for tiles in CANDIDATES]
    builds = zip(points, compile_in_parallel(_build, points), strict=True)
    usable = {
        point[2:]
        for point, row in builds
        if row["shared"] <= shared_limit() and row["spill"] <= TOLERABLE_SPILL
    }
    for (head_size, causal), length in product(CASES, LENGTHS):
        workload = Workload.on_grid(length, head_size, causal).fitted()
        functions: dict[str, Attention] = {
            f"{tiles.m}x{tiles.n} w{tiles.warps} s{tiles.stages}": partial(_attend, tiles, arch)
            for tiles in CANDIDATES
            if (head_size, causal, tiles) in usable
        }
        baseline, *_ = peers().items()
        rows = [row for row in compete(dict([baseline]) | functions, workload) if "ms" in row]
        print(f"{workload}: TFLOP/s")
        for row in [rows[0], *sorted(rows[1:], key=median_ms)[:5]]:
            print(f"  {row['name']} {workload.flops / median_ms(row) / 1e9:.0f}", end=";")
        print(flush=True)


if __name__ == "__main__":
    main()
