"""The backward schedule against the kernels that it describes, and the loss curves' data."""

import json
import math

import pytest
import torch

import warpup
from warpup.hardware.sectors import SECTOR
from warpup.lessons.backward.exercises import EXERCISES
from warpup.lessons.backward.steps.atomic import atomic_kernel
from warpup.lessons.backward.steps.dkdv import dkdv_kernel
from warpup.lessons.backward.steps.dq import dq_kernel
from warpup.lessons.backward.widgets.backward_schedule import (
    PRODUCTS,
    BackwardSchedule,
    adders,
    programs,
)
from warpup.lessons.backward.widgets.loss_curves import LossCurves

N, D = 96, 16
KERNELS = {"dq": (dq_kernel, 1), "dkdv": (dkdv_kernel, 2), "atomic": (atomic_kernel, 3)}
CASES = [(16, 32, True), (32, 16, True), (32, 16, False)]


def arguments(name, m, n, causal):
    """Every visible dS is 1, and the first key of each tile is all ones. So an element of dQ counts
    the tiles of keys that added to it."""
    q, k, v, do = torch.zeros(4, N, D, dtype=torch.float16)
    k[::n] = 1
    outputs = torch.zeros(KERNELS[name][1], N, D)
    return q, k, v, do, *outputs, torch.zeros(N), -torch.ones(N), N, 1.0, D, causal, m, n


@pytest.mark.parametrize(("m", "n", "causal"), CASES)
@pytest.mark.parametrize("name", KERNELS)
def test_each_program_loads_the_tiles_that_it_is_said_to_visit(name, m, n, causal):
    line, step = ("k = tl.load", n) if name == "dq" else ("q = tl.load", m)
    rows = 0
    for count, program in enumerate(programs(name, N, m, n, causal=causal), start=1):
        with warpup.simulate("sm_80") as profile:
            KERNELS[name][0][(count,)](*arguments(name, m, n, causal), num_stages=1)
        rows += min(program.tiles * step, N - program.begin)
        (loads,) = (each for each in profile.lines if each.source.startswith(line))
        assert loads.global_load_sectors * SECTOR == rows * D * 2


@pytest.mark.parametrize(("m", "n", "causal"), CASES)
def test_the_programs_that_share_each_row_of_dq(m, n, causal):
    given = arguments("atomic", m, n, causal)
    schedule = programs("atomic", N, m, n, causal=causal)
    with warpup.simulate("sm_80"):
        atomic_kernel[(len(schedule),)](*given, num_stages=1)
    assert given[4][:, 0].tolist() == [adders(schedule, row) for row in range(N)]


@pytest.mark.parametrize("name", KERNELS)
def test_the_products_are_those_that_triton_compiles(name):
    built = warpup.compile(KERNELS[name][0], *arguments(name, *CASES[0]), num_stages=1)
    assert built.ttgir.count("= tt.dot ") == PRODUCTS[name]


def test_seven_products_against_five():
    plans = BackwardSchedule().data["plans"]
    assert [plans[f"{name} causal 64 64"]["products"] for name in KERNELS] == [108, 144, 180]
    assert [plans[f"{name} causal 64 64"]["additions"] for name in KERNELS] == [0, 0, 36 * 64 * 64]
    assert plans["atomic none 32 128"]["flops"] == 5 * 2 * 512 * 512 * 64


def test_the_exercise_counts_the_same_additions():
    (exercise,) = (each for each in EXERCISES if each.name == "atomic-additions")
    schedule = programs("atomic", 1024, 64, 128, causal=True)
    assert exercise.answer == 64 * sum(adders(schedule, row) for row in range(1024))


def test_a_run_that_diverged_is_still_valid_json():
    data = LossCurves({"right": [2.0, 1.0, 0.5], "wrong": [2.0, math.inf, math.nan]}).data
    assert json.loads(json.dumps(data))["curves"][1]["losses"] == [2.0, None, None]


@pytest.mark.parametrize("lengths", [(), (3,), (3, 2), (1, 1), (3,) * 5])
def test_runs_that_cannot_be_compared_are_refused(lengths):
    with pytest.raises(ValueError, match="2 to 4 runs of one length"):
        LossCurves({str(index): [1.0] * length for index, length in enumerate(lengths)})
