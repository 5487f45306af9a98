"""Everything that `warpup record` can record."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from warpup.measure import (
    backward_runs,
    basics_benchmarks,
    benchmarks,
    by_hand_counters,
    by_hand_runs,
    capacity_runs,
    counters,
    decode_runs,
    engine_runs,
    hopper_runs,
    layer_runs,
    machine_runs,
    paging_runs,
    prefix_runs,
    public_traces,
    rehearsals,
    roofline_runs,
    step_runs,
    tile_grid,
)
from warpup.measure.fingerprint import fingerprint
from warpup.measure.recordings import Machine, Recording, Row, path_for, paths, read
from warpup.runtime.target import arch_of, default_device
from warpup.runtime.toolchain import require_compilers

NEEDS_GPU = "Timing needs a GPU, and none is in use; the simulator never predicts a time."


_REPLAYS = {"paging": paging_runs, "prefix": prefix_runs, "capacity": capacity_runs}


@dataclass(frozen=True)
class Experiment:
    rows: Callable[[], list[Row]]
    needs_gpu: bool = True
    replayed: bool = False  # from the public traces, with modelled times
    arch: str | None = None  # if it runs on no other


EXPERIMENTS = {
    "machine": Experiment(machine_runs.rows),
    "roofline": Experiment(roofline_runs.rows),
    "basics": Experiment(basics_benchmarks.every_step),
    "counters": Experiment(counters.rows),
    "attention": Experiment(benchmarks.attention_grid),
    "off-grid": Experiment(benchmarks.off_grid),
    "steps": Experiment(benchmarks.steps),
    "unfused": Experiment(benchmarks.unfused_parts),
    "tiles": Experiment(tile_grid.time_all),
    "tile-builds": Experiment(tile_grid.build_all, needs_gpu=False),
    "by-hand": Experiment(by_hand_runs.grid),
    "by-hand-steps": Experiment(by_hand_runs.every_step),
    "by-hand-counters": Experiment(by_hand_counters.rows),
    "backward": Experiment(backward_runs.grid),
    "backward-steps": Experiment(backward_runs.every_step),
    "hopper-steps": Experiment(hopper_runs.every_step, arch="sm_90"),
    "hopper-settings": Experiment(hopper_runs.settings, arch="sm_90"),
    "hopper-counters": Experiment(hopper_runs.counters, arch="sm_90"),
    "decode": Experiment(decode_runs.grid),
    "decode-steps": Experiment(decode_runs.every_step),
    "layers": Experiment(layer_runs.rows),
    "engine": Experiment(engine_runs.rows),
    "step-costs": Experiment(step_runs.costs),
    "stall": Experiment(step_runs.stall),
    "step-profiles": Experiment(step_runs.profiles),
    **{
        name: Experiment(runs.rows, needs_gpu=False, replayed=True)
        for name, runs in _REPLAYS.items()
    },
}


def experiment(name: str) -> Experiment:
    if name not in EXPERIMENTS:
        raise ValueError(f"There is no experiment `{name}`. Choose from {', '.join(EXPERIMENTS)}.")
    return EXPERIMENTS[name]


def has_gpu() -> bool:
    return default_device().type == "cuda"


def suits_this_card(name: str) -> bool:
    return has_gpu() and EXPERIMENTS[name].arch in (None, arch_of(default_device()))


def check_can_run(name: str) -> None:
    chosen = experiment(name)
    require_compilers()
    if chosen.needs_gpu and not has_gpu():
        raise RuntimeError(f"`{name}` cannot run here. {NEEDS_GPU}")
    if chosen.needs_gpu and not suits_this_card(name):
        raise RuntimeError(f"`{name}` cannot run here. It needs a card with {chosen.arch}.")
    if chosen.replayed and not public_traces.available():
        raise RuntimeError(f"`{name}` cannot run here. {public_traces.MISSING}")


def fingerprint_of(name: str, machine: Machine) -> str:
    def rehearse() -> object:
        if name in rehearsals.STANDING_IN:
            return 1, rehearsals.STANDING_IN[name]()
        experiment(name).rows()
        return 1, None

    return fingerprint(rehearse, machine)


def run(name: str, rows: Callable[[], list[Row]] | None = None) -> Recording:
    """Run an experiment here, or `rows` in its place: a chapter times the reader's own kernels."""
    check_can_run(name)
    chosen = experiment(name)
    machine = Machine.here(gpu=chosen.needs_gpu)
    digest = "" if rows else fingerprint_of(name, machine)
    return Recording(name, digest, machine, (rows or chosen.rows)())


def is_stale(recording: Recording) -> bool:
    return recording.fingerprint != fingerprint_of(recording.name, recording.machine)


def _state(path: Path) -> tuple[str, str]:
    if not path.exists():
        return "missing", path.name
    try:
        return "stale" if is_stale(read(path)) else "current", path.name
    except ValueError as error:
        return "damaged", str(error)


def states(names: list[str], folder: Path) -> Iterator[tuple[str, str]]:
    """ "current", "stale", "damaged" or "missing", and the file, for every card's recordings."""
    for name in names:
        experiment(name)
        yield from map(_state, paths(name, folder) or [folder / name])


def due(folder: Path) -> list[str]:
    """What lacks a current recording for this card; without a GPU, for the book's card."""
    card = torch.cuda.get_device_name() if has_gpu() else None

    def file(name: str) -> Path:
        if card and EXPERIMENTS[name].needs_gpu and suits_this_card(name):
            return path_for(name, card, folder)
        return next(iter(paths(name, folder)), folder / name)

    return [name for name in EXPERIMENTS if _state(file(name))[0] != "current"]
