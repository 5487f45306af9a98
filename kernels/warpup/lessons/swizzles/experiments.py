"""The CUDA C++ attention kernels: every step, the last on the grid, and counts."""

from functools import partial

from warpup.lessons.swizzles import counters
from warpup.lessons.swizzles.kernels import KERNELS
from warpup.lessons.tensor_cores.by_hand import time_kernels
from warpup.measure.attention_grid import grid_figures, grid_report
from warpup.measure.card import progress
from warpup.measure.experiments import Experiment
from warpup.measure.figures import named_figures
from warpup.measure.recordings import Row
from warpup.measure.workload import GRID


def _every_step() -> list[Row]:
    return time_kernels([*KERNELS.values(), KERNELS["ldmatrix"].with_settings(PAD=8)])


def _grid() -> list[Row]:
    return [row for shape in progress(GRID) for row in time_kernels([KERNELS["wide"]], shape)]


EXPERIMENTS = [
    Experiment(
        "by-hand",
        _grid,
        figures=grid_figures,
        report=partial(grid_report, "Attention forward in CUDA C++"),
    ),
    Experiment("by-hand-steps", _every_step, figures=named_figures),
    Experiment("by-hand-counters", counters.rows, rehearsal=counters.launch_all),
]
