"""The last teaching kernel over a grid of tile settings: compiled for four cards, timed on one."""

from dataclasses import asdict
from functools import partial
from itertools import product

import torch

from warpup.measure.card import progress
from warpup.measure.compiling import compile_in_parallel
from warpup.measure.contenders import Attention, peers
from warpup.measure.experiments import Experiment
from warpup.measure.figures import Figures, timed
from warpup.measure.fingerprint import code_digest
from warpup.measure.recordings import Recording, Row
from warpup.measure.timing import time_in_turns
from warpup.measure.workload import CAUSAL, Workload, describe
from warpup.notebook.launcher import triton_step
from warpup.ops.tiles import Tiles
from warpup.runtime.compiled import Compiled
from warpup.runtime.compiler import compile
from warpup.runtime.target import arch_of
from warpup.runtime.toolchain import shared_limit

ARCHS = ("sm_90", "sm_80", "sm_89", "sm_75")
SIZES = (32, 64, 128)
WARPS = (4, 8)
STAGES = (1, 2, 3, 4)
HEAD_SIZES = (64, 128)
LENGTHS = (512, 1024, 4096, 16_384)
WINDOW = 256
MASKS = {"none": (False, None), "causal": (True, None), "window": (True, WINDOW)}


def ordered_step() -> Attention:
    return triton_step(f"{__package__}.steps.ordered")


def tile_settings(arch: str) -> list[Tiles]:
    stages = STAGES[:1] if arch == "sm_75" else STAGES  # Triton does not pipeline without cp.async
    return [Tiles(*values) for values in product(SIZES, SIZES, WARPS, stages)]


def compile_setting(
    attention: Attention, arch: str, head_size: int, mask: str, tiles: Tiles
) -> Compiled:
    """Every length on the grid gives this same code."""
    dtype = torch.float16 if arch == "sm_75" else torch.bfloat16
    q = torch.empty(1, 1, LENGTHS[0], head_size, dtype=dtype)
    causal, window = MASKS[mask]
    return compile(attention, q, q, q, causal=causal, window=window, tiles=tiles, arch=arch)


def build(arch: str, head_size: int, mask: str, tiles: Tiles) -> Row:
    compiled = compile_setting(ordered_step(), arch, head_size, mask, tiles)
    return {
        "arch": arch,
        "head_size": head_size,
        "mask": mask,
        **asdict(tiles),
        "registers": compiled.registers,
        "shared_bytes": compiled.shared_bytes,
        "spill_bytes": compiled.spill_bytes,
    }


def build_all(archs: tuple[str, ...] = ARCHS) -> list[Row]:
    points = [
        (arch, head_size, mask, tiles)
        for arch in archs
        for head_size, mask, tiles in product(HEAD_SIZES, MASKS, tile_settings(arch))
    ]
    return compile_in_parallel(build, points)


def time_settings(workload: Workload, settings: list[Tiles]) -> list[Row]:
    """The settings, and PyTorch's baseline where it has the mask, in turns on one workload."""
    ordered, inputs = ordered_step(), workload.inputs()
    calls = {str(t): partial(ordered, *inputs, **workload.options, tiles=t) for t in settings}
    rows = {str(tiles): {"name": "ordered", **asdict(tiles)} for tiles in settings}
    if workload.window is None:
        for name, peer in list(peers().items())[:1]:
            calls[name], rows[name] = partial(peer, *inputs, **workload.options), {"name": name}
    samples = time_in_turns(calls, rounds=2)
    return [{**row, **describe(workload), "ms": samples[key]} for key, row in rows.items()]


def time_all() -> list[Row]:
    arch = arch_of(torch.device("cuda"))
    limit = shared_limit()
    builds = build_all((arch,))
    rows = []
    cases = list(product(HEAD_SIZES, MASKS, LENGTHS))
    for head_size, mask, length in progress(cases):
        settings = [
            Tiles(row["m"], row["n"], row["warps"], row["stages"])
            for row in builds
            if (row["head_size"], row["mask"]) == (head_size, mask) and row["shared_bytes"] <= limit
        ]
        rows += time_settings(Workload.on_grid(length, head_size, *MASKS[mask]).fitted(), settings)
    return rows


# These settings stand for all in the fingerprints, with the grid's axes.
_FEW = [
    (64, "window", Tiles(32, 64, 4, 1)),
    (128, "causal", Tiles(64, 32, 8, 1)),
    (64, "none", Tiles(64, 64, 4, 3)),
]
_AXES = SIZES, WARPS, STAGES, HEAD_SIZES, LENGTHS, WINDOW


def _time_few() -> object:
    for head_size, mask, tiles in _FEW:
        time_settings(Workload.on_grid(LENGTHS[-1], head_size, *MASKS[mask]).fitted(), [tiles])
    return _AXES


def _build_few() -> object:
    built = [compile_setting(ordered_step(), arch, *point) for arch in ARCHS for point in _FEW]
    return [*map(code_digest, built)], _AXES


def _figures(recording: Recording) -> Figures:
    """On the causal workload. A row is named by its tiles, as in 64x64w4s3."""
    rows = recording.where(name="ordered", **asdict(CAUSAL))
    return timed({"{m}x{n}w{warps}s{stages}".format(**row): row for row in rows})


EXPERIMENTS = [
    Experiment("tiles", time_all, rehearsal=_time_few, figures=_figures),
    Experiment("tile-builds", build_all, needs="compilers", rehearsal=_build_few),
]
