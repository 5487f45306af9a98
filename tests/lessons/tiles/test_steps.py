"""The teaching steps, and the schedule that the widgets draw."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import warpup
from warpup.lessons.hopper.benchmarks import TRITON_STEPS
from warpup.lessons.plain.steps.plain import plain
from warpup.lessons.plain.steps.weights import weights
from warpup.lessons.tiles.schedule import placements, requested_bytes, visits
from warpup.lessons.tiles.steps.ordered import ordered
from warpup.notebook.launcher import triton_step
from warpup.ops.attention.reference import check, random_inputs, visibility
from warpup.ops.tiles import Tiles

STEPS = list(TRITON_STEPS)
WINDOWED = STEPS[STEPS.index("skipping") :]


def step(name):
    return triton_step(f"{TRITON_STEPS.get(name, 'warpup.lessons.flash.steps')}.{name}")


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("name", [*STEPS, "tiled"])
def test_ragged_lengths(device, name, causal):
    for length in (17, 127, 129):
        q, k, v = random_inputs(2, 2, length, 32, device=device)
        check(step(name)(q, k, v, causal=causal), q, k, v, causal=causal)


@pytest.mark.parametrize(
    ("length", "D", "dtype"),
    [(1, 16, torch.bfloat16), (70, 128, torch.half), (70, 16, torch.float)],
)
@pytest.mark.parametrize("name", ["unfused", "fused", "ordered"])
def test_other_shapes_types_and_strides(device, name, length, D, dtype):
    q, k, v = random_inputs(1, 2, length, D, dtype=dtype, device=device)
    v = v.transpose(2, 3).contiguous().transpose(2, 3)
    check(step(name)(q, k, v, causal=True), q, k, v, causal=True)


@pytest.mark.parametrize(("window", "tiles"), [(5, Tiles(32, 16)), (70, Tiles(16, 32))])
@pytest.mark.parametrize("name", WINDOWED)
def test_windows(device, name, window, tiles):
    q, k, v = random_inputs(1, 1, 150, 16, device=device)
    o = step(name)(q, k, v, causal=True, window=window, tiles=tiles)
    check(o, q, k, v, causal=True, window=window)


@pytest.mark.gpu
@pytest.mark.parametrize("name", STEPS)
def test_more_than_65535_heads(name):
    q, k, v = random_inputs(35_000, 2, 8, 16, device="cuda")
    check(step(name)(q, k, v, causal=True), q, k, v, causal=True)


def test_plain_takes_grouped_heads_and_fewer_queries():
    q, k, v = random_inputs(1, 4, 9, 16)
    q, k, v = q[:, :, -3:], k[:, :2], v[:, :2]
    check(plain(q, k, v, causal=True), q, k, v, causal=True)


def test_softmax_of_a_long_run_of_minus_infinity(device):
    s = torch.full((1, 1, 129, 129), -torch.inf, device=device)
    s[..., -2:] = 0
    assert weights(s)[0, 0, 7].tolist() == [0] * 127 + [0.5, 0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ordered(x, x[:, :, :4], x[:, :, :4]), "k has the shape .* N is 8 in q"),
        (lambda x: ordered(*[x[..., :24]] * 3), "power of two"),
        (lambda x: ordered(x, x, x, window=3), "window needs causal"),
        (lambda x: Tiles(48, 64), r"Tiles\.m must be one of 1, 2, 4"),
        (lambda x: Tiles(64, 64, warps=3), r"Tiles\.warps"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.zeros(1, 1, 8, 32))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(1, 300), *[st.sampled_from([16, 32, 64])] * 2, st.none() | st.integers(0, 200))
def test_the_schedule_covers_the_mask_and_wastes_no_tile(length, m, n, mask):
    options = {"causal": mask is not None, "window": mask or None}
    visible = visibility(length, length, device="cpu", **options)
    for rows, visit in zip(visible.split(m), visits(length, m, n, **options), strict=True):
        for index, tile in enumerate(rows.split(n, dim=1)):
            assert (visit.begin <= index < visit.end) == bool(tile.any())
            if visit.inner_begin <= index < visit.inner_end:
                assert tile.all()
                assert tile.shape[1] == n


@pytest.mark.parametrize("options", [{"causal": False}, {"causal": True, "window": 70}])
def test_predicted_bytes_are_those_that_the_kernel_requests(options):
    with warpup.simulate() as profile:
        ordered(*random_inputs(1, 1, 200, 32), tiles=Tiles(64, 32), **options)
    schedule = visits(200, 64, 32, **options)
    assert profile.requested_bytes == requested_bytes(schedule, 200, 32, row_bytes=64)
    assert profile.unique_bytes == 4 * 200 * 64


def test_each_program_takes_the_first_free_slot():
    assert placements([4, 3, 2, 1], slots=2) == [(0, 0, 4), (1, 0, 3), (1, 3, 2), (0, 4, 1)]
