"""The exercises of "1D convolution"."""

from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import pad

from warpup.basics import conv1d
from warpup.hardware.rounding import ceil_div
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.runtime.target import simulate

HERE = Path(__file__).parent


def _halo_sectors() -> int:
    with simulate("sm_80") as profile:
        conv1d(torch.ones(1072), torch.ones(49), step="shared")
    return profile.global_load_sectors


def _run_maximum(kernel: Any, trial: Trial, outputs: int) -> None:
    x = trial.input("x", torch.randn(outputs + 7))
    y = trial.output(outputs)
    kernel[ceil_div(outputs, 64), 64](x, y, len(x))
    trial.expect("y", y, x.unfold(0, 8, 1).amax(dim=1), ulps=0)
    trial.uses_shared_memory()


def _run_centred(kernel: Any, trial: Trial, n: int) -> None:
    x, w = trial.input("x", torch.randn(n)), trial.input("w", torch.randn(9))
    y = trial.output(n)
    blocks = ceil_div(n, 128)
    kernel.set_constant("w", w)
    kernel[blocks, 128](x, y, n)
    trial.expect("y", y, pad(x.double(), (4, 4)).unfold(0, 9, 1) @ w.double())
    # A warp's 32 inputs may straddle 5 sectors, and each halo may take 2.
    trial.at_most("A block should read each input once.", global_load_sectors=24 * blocks)


EXERCISES = [
    Prediction(
        name="halo-sectors",
        title="The price of a halo",
        compute=_halo_sectors,
        unit="sectors",
        hints=["How many inputs does one block's tile hold? A sector holds 8."],
        explanation="""Each tile holds $256 + 48 = 304$ inputs, which is 38 sectors, and there are
        four tiles. The signal itself fills 134, so the halos add 13%. A longer filter calls for a
        larger block. The weights are in constant memory, and cost no sectors.""",
    ),
    Coding(
        name="hole-in-the-halo",
        title="A hole in the tile",
        file=HERE / "moving_max.cu",
        function="moving_max",
        run=_run_maximum,
        cases=[{"outputs": 128}, {"outputs": 150}, {"outputs": 1}],
        wrong=[
            Wrong({"    if (i + WIDTH > n) return;\n": ""}, says="outputs = 150"),
            Wrong({"if (first + j < n) ": ""}, says="Out of bounds"),
        ],
        hints=[
            "With 150 outputs, the last block makes 22 of them. How many inputs does it need?",
            "Which threads were due to bring the last 7 of those, and where are they?",
        ],
        explanation="""The last block's 22 outputs need 29 inputs, and the threads that should have
        brought the last 7 had already returned. The test belongs after the barrier. On a GPU the
        kernel would have read whatever an earlier block left in shared memory, with no error.""",
    ),
    Coding(
        name="two-sided-halo",
        title="A halo on both sides",
        file=HERE / "conv1d_centred.cu",
        function="conv1d_centred",
        run=_run_centred,
        cases=[{"n": 1000}, {"n": 129}, {"n": 3}],
        wrong=[
            Wrong({"at >= 0 && ": ""}, says="Out of bounds"),
            Wrong({"first + j - RADIUS": "first + j"}, says="It should be"),
            Wrong({"    __syncthreads();\n": ""}, says="__syncthreads"),
        ],
        hints=[
            "Thread 0 multiplies `tile[0]` by `w[0]`. Which element of `x` must that be?",
            "An index can now fall off either end. Those places in the tile must still be written.",
        ],
        explanation="""`tile[j]` holds `x[first + j - RADIUS]`, or zero if there is no such element.
        With the zeros in the tile, the loop over the taps needs no tests.""",
    ),
]
