"""The simulator of today against the counts that Nsight Compute took on a real GPU."""

import pytest

from warpup.basics.launching import STEPS
from warpup.lessons.catalogue import figure
from warpup.lessons.simulator.cells import compare_probes
from warpup.lessons.swizzles.counters import CASES, LENGTH, compare, compare_ldmatrix
from warpup.lessons.transpose import cells
from warpup.measure import recordings


def current(name):
    result = recordings.load(name)
    if result.machine.compilers != recordings.Machine.here(gpu=False).compilers:
        pytest.skip("another version of the compilers makes other code")
    return result


@pytest.fixture(scope="module")
def recording():
    return current("counters")


@pytest.fixture(scope="module")
def attention():
    return current("by-hand-counters")


@pytest.mark.parametrize("family", STEPS)
def test_sectors_and_wavefronts_agree(recording, family):
    found = cells.compare(family, recording)
    assert {comparison.step for comparison in found} == set(STEPS[family])
    for comparison in found:
        if not (comparison.flagged and comparison.counter.startswith("shared")):
            tolerance = 0 if family == "transpose" else 0.02
            assert abs(comparison.simulated / comparison.counted - 1) <= tolerance, comparison
    assert family == "matmul" or not any(c.flagged and "shared" in c.counter for c in found)


def test_results_agreed_with_the_gpus(recording):
    rows = recording.where(size="small")
    assert len(rows) == sum(map(len, STEPS.values()))
    for row in rows:
        assert row["difference"] <= (1e-6 if row["case"] == "softmax" else 0), row["name"]


def test_single_accesses_agree_but_for_the_published_misses(recording):
    found = compare_probes(recording)
    assert len(found) > 90
    assert {probe.kind for probe, ours, theirs in found if ours != theirs} <= {"cp.async.cg"}


def case_name(case):
    return "-".join(map(str, [case["name"], case["head_size"], *case["constants"].values()]))


def repeated_sectors(tile_rows):
    """In the last tile at D = 64, where a warp asks for 4 rows of 4 sectors at once."""
    first = LENGTH // tile_rows * tile_rows
    rows = [min(first + row, LENGTH - 1) for row in range(tile_rows)]
    return 4 * sum(4 - len(set(rows[top : top + 4])) for top in range(0, tile_rows, 4))


@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_the_wavefronts_of_ldmatrix_are_exactly_the_hardwares(attention, case):
    found = compare_ldmatrix(case, attention)
    assert found.simulated == found.counted
    assert bool(found.counted) == (case["name"] not in ("scalar", "tiled", "mma"))


@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_attention_counts_agree_but_for_the_published_misses(attention, case):
    # cp.async.cg counts a row each time that a request repeats it, and a plain load only once.
    repeats = {
        "pipelined": 2 * repeated_sectors(64),
        "wide": 2 * repeated_sectors(64) + repeated_sectors(128),
    }
    found = compare(case, attention)
    assert len(found) == (2 if case["name"] == "scalar" else 4)
    for comparison in found:
        missed = comparison.counted - comparison.simulated
        if comparison.counter == "shared_load_wavefronts":
            assert 0 <= missed < comparison.counted / 1000, comparison
        elif comparison.counter == "global_load_sectors":
            assert missed == repeats.get(case["name"], 0), comparison
        else:
            assert missed == 0, comparison


def test_traffic_figures(recording):
    assert figure("counters.transpose.padded.requested") == f"{8 * 16_384**2 / 1e9:.3g} GB"
    assert figure("basics.transpose.copy.of.copy") == "100%"
