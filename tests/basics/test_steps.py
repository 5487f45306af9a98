"""Every step of Part I against float64, on the simulator with its checks on, and on a GPU."""

import pytest
import torch

from warpup import basics
from warpup.basics.launching import STEPS
from warpup.lessons.first_kernels.cases import TORCH
from warpup.ops.accuracy import assert_close

pytestmark = pytest.mark.usefixtures("poisoned_outputs")

MATRICES = [(1, 1), (17, 127), (129, 64), (513, 1000)]
SHAPES = {
    "vector_add": [[(n,), (n,)] for n in (0, 1, 17, 127, 129, 1024, 5003)],
    "matrix_add": [[shape, shape] for shape in [*MATRICES, (0, 5), (5, 0)]],
    "transpose": [[shape] for shape in [*MATRICES, (0, 5), (5, 0)]],
    "softmax": [[s] for s in [(3, 1), (130, 17), (3, 128), (3, 129), (2, 1000), (0, 5), (5, 0)]],
    "conv1d": [
        [(n,), (k,)] for n, k in [(1, 1), (15, 15), (17, 15), (129, 4), (2050, 15), (300, 70)]
    ],
    "matmul": [
        [(m, k), (k, n)]
        for m, k, n in [(1, 1, 1), (17, 33, 127), (129, 24, 132), (0, 4, 4), (4, 0, 4), (4, 4, 0)]
    ],
}
EVERY_STEP = [(family, step) for family, steps in STEPS.items() for step in steps]


def run(family, step, *inputs):
    got = getattr(basics, family)(*inputs, step=step)
    assert got.is_contiguous()
    cpu = [x.cpu() for x in inputs] if inputs[0].numel() < 2**20 else inputs  # which has no TF32
    exact, plain = TORCH[family](*[x.double() for x in cpu]), TORCH[family](*cpu)
    assert_close(got.to(exact.device), exact, plain)
    return got


@pytest.mark.parametrize(("family", "step"), EVERY_STEP)
def test_ragged_and_empty_sizes(device, family, step):
    for shapes in SHAPES[family]:
        run(family, step, *[torch.randn(shape, device=device) for shape in shapes])


@pytest.mark.parametrize("family", STEPS)
def test_strided_and_misaligned_views(device, family):
    shapes = SHAPES[family][2]
    wide = [torch.randn(*shape, 2, device=device) for shape in shapes]
    run(family, STEPS[family][-1], *[x[..., 1] for x in wide])
    run(
        family,
        STEPS[family][-1],
        *[x.flatten()[1 : x.numel() // 2 + 1].view(x.shape[:-1]) for x in wide],
    )


@pytest.mark.parametrize("step", STEPS["softmax"])
def test_softmax_of_extreme_rows(device, step):
    x = 100 * torch.randn(2, 4096, device=device)
    x[0, :-2], x[0, -2:] = -torch.inf, 0
    assert run("softmax", step, x)[0].tolist() == [0] * 4094 + [0.5, 0.5]


@pytest.mark.parametrize("width", [16_384, 200_000])
def test_softmax_of_long_rows(device, width):
    run("softmax", "registers", torch.randn(2, width, device=device))


@pytest.mark.gpu
@pytest.mark.parametrize("step", STEPS["softmax"])
def test_every_softmax_of_long_rows(step):
    run("softmax", step, torch.randn(3, 200_000, device="cuda"))


def test_a_filter_longer_than_the_signal_gives_nothing(device):
    assert basics.conv1d(torch.ones(3, device=device), torch.ones(5, device=device)).shape == (0,)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "step"), [p for p in EVERY_STEP if len(SHAPES[p[0]][0][0]) == 2]
)
def test_tall_matrices(family, step):
    shapes = [(9_000_000, 3), (3, 2) if family == "matmul" else (9_000_000, 3)]
    run(family, step, *[torch.randn(s, device="cuda") for s in shapes[: len(SHAPES[family][0])]])


@pytest.mark.gpu
@pytest.mark.skipif(  # as text, so that it is judged when the test's turn comes
    "torch.cuda.is_available() and torch.cuda.mem_get_info()[0] < 30 * 2**30",
    reason="needs 30 GB of free GPU memory",
)
def test_more_than_2_to_the_31_elements():
    x = torch.zeros(2**21 + 64, 1024, device="cuda")
    tail = x[-8:].normal_()
    w, b = torch.randn(15, device="cuda"), torch.randn(1024, 4, device="cuda")
    cases = {  # the arguments, the last part of the result, and what it should be
        "vector_add": ((x.view(-1),) * 2, lambda y: y[-8192:], 2 * tail.flatten()),
        "matrix_add": ((x, x), lambda y: y[-8:], 2 * tail),
        "transpose": ((x,), lambda y: y[:, -8:], tail.T),
        "softmax": ((x,), lambda y: y[-8:], tail.softmax(1)),
        "conv1d": ((x.view(-1), w), lambda y: y[-1010:], tail[-1].unfold(0, 15, 1) @ w),
        "matmul": ((x, b), lambda y: y[-8:], tail @ b),
    }
    with pytest.MonkeyPatch.context() as patch:  # the guard bands would keep every result alive
        basics.vector_add(w, w)
        patch.delattr(torch.Tensor, "new_empty")
        for family, step in EVERY_STEP:
            arguments, last, expected = cases[family]
            got = last(getattr(basics, family)(*arguments, step=step)).clone()
            torch.testing.assert_close(
                got, expected, atol=1e-3 * expected.abs().max().item(), rtol=0
            )
