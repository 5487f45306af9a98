"""Sweeps the tiles and splits of `paged_attention` on this GPU, for serving/tuning.py.

Run it with `python -m warpup.measure.tune_paged`.
"""

import statistics
from collections.abc import Callable
from functools import partial
from itertools import product

import torch
from torch import Tensor

from warpup.attention.tile_shape import Tile
from warpup.measure import decode_runs
from warpup.measure.captured import race
from warpup.measure.card import benchmark_dtype
from warpup.measure.recordings import Row, median_ms
from warpup.measure.tile_grid import compile_in_parallel
from warpup.runtime.launch import Launch
from warpup.runtime.simulation import Simulation
from warpup.runtime.target import arch_of, running_on, using
from warpup.runtime.toolchain import shared_limit
from warpup.serving.paged_kernels import attend
from warpup.serving.reference import Inputs, random_inputs
from warpup.serving.tuning import SAFE_DECODE, SAFE_PREFILL, Plan, choose_splits

# A key's address comes from a load, so 3 stages keep one tile of keys in flight, and 5 keep two.
DECODES = [
    Tile(16, n, warps, stages)
    for (n, warps), stages in product(((32, 2), (32, 4), (64, 2), (64, 4), (128, 4)), (3, 5, 7))
]
PREFILLS = [Tile(*t, s) for t in ((64, 64, 4), (128, 64, 8), (128, 128, 8)) for s in (3, 5)]
PER_SM = (1, 2, 3, 4, 6)
BASE = Plan(SAFE_DECODE[128], SAFE_PREFILL[128], 1)
RAGGED = [1792 - 8 * i for i in range(200)]  # longest first, as the engine orders them


def _attend(inputs: Inputs, plan: Plan) -> Tensor:
    q_ends = None if inputs.q_lens is None else inputs.q_lens.cumsum(0, dtype=torch.int32)
    with running_on(inputs.q.device):
        return attend(*inputs[:5], q_ends, 128**-0.5, plan)


def _inputs(heads: int, kv_lens: list[int], q_lens: list[int] | None, **where: object) -> Inputs:
    return random_inputs(kv_lens, q_lens, heads=heads, kv_heads=8, head_size=128, **where)  # type: ignore[arg-type]


def _build(arch: str, dtype: torch.dtype, heads: int, chunked: bool, plan: Plan) -> Row:
    inputs = _inputs(heads, [256], [2] if chunked else None, dtype=dtype)
    kernels: list[Launch] = []
    with using(Simulation(arch, captured=kernels)):
        _attend(inputs, plan)
    return {"shared": max(kernel.compiled.shared_bytes for kernel in kernels)}


def _compile_all() -> set[Tile]:
    """Returns the tiles that do not fit this card."""
    points = [
        *((32, False, BASE._replace(decode=t, splits=s)) for t in DECODES for s in (1, 2)),
        *((16, False, BASE._replace(decode=tile)) for tile in DECODES),
        *((32, True, BASE._replace(prefill=tile)) for tile in PREFILLS),
    ]
    card = (arch_of(torch.device("cuda")), benchmark_dtype())
    builds = compile_in_parallel(_build, [(*card, *point) for point in points])
    return {
        plan.prefill if chunked else plan.decode
        for (_, chunked, plan), row in zip(points, builds, strict=True)
        if row["shared"] > shared_limit()
    }


def _rank(title: str, cases: list[Inputs], plans: dict[str, Callable[[Inputs], Plan]]) -> None:
    """Prints the candidates by their geometric-mean time over the cases."""
    times: dict[str, list[float]] = {name: [] for name in plans}
    for inputs in cases:
        calls = {name: partial(_attend, inputs, plan(inputs)) for name, plan in plans.items()}
        for row in race(calls, {}, {}, rounds=2):
            times[row["name"]].append(median_ms(row))
    ranked = sorted(times, key=lambda name: statistics.geometric_mean(times[name]))
    print(f"{title}, in microseconds:")
    for name in ranked[:8]:
        print(f"  {name}: {' '.join(f'{1000 * ms:.1f}' for ms in times[name])}", flush=True)


def _split(tile: Tile, per_sm: int, inputs: Inputs) -> Plan:
    sms = torch.cuda.get_device_properties().multi_processor_count
    sequences, blocks = inputs.block_table.shape
    return BASE._replace(decode=tile, splits=choose_splits(8 * sequences, 16 * blocks, sms, per_sm))


def _chunked(tile: Tile, inputs: Inputs) -> Plan:
    return BASE._replace(prefill=tile)


def main() -> None:
    too_large, where = _compile_all(), {"dtype": benchmark_dtype(), "device": "cuda"}
    decodes, prefills = ([t for t in tiles if t not in too_large] for tiles in (DECODES, PREFILLS))
    _rank(
        "Decodes, with the programs for each SM",
        [*map(decode_runs.inputs_for, decode_runs.GRID), _inputs(16, RAGGED, None, **where)],
        {f"{tile}, {n}": partial(_split, tile, n) for tile, n in product(decodes, PER_SM)},
    )
    _rank(
        "Chunks",
        [_inputs(32, [2048], [2048], **where), _inputs(32, [8192], [512], **where)],
        {str(tile): partial(_chunked, tile) for tile in prefills},
    )


if __name__ == "__main__":
    main()
