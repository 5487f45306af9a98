"""The exercises of "First kernels"."""

from pathlib import Path
from typing import Any

import torch

from warpup.basics import matrix_add
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.runtime.target import simulate

HERE = Path(__file__).parent


def _run_bias(kernel: Any, trial: Trial, rows: int, cols: int) -> None:
    x, bias = trial.input("x", torch.randn(rows, cols)), trial.input("bias", torch.randn(cols))
    y = trial.output(rows, cols)
    kernel[(-(-cols // 32), -(-rows // 8)), (32, 8)](x, bias, y, rows, cols)
    trial.expect("y", y, x + bias, ulps=0)


def _run_relu(kernel: Any, trial: Trial, n: int, blocks: int) -> None:
    x, y = trial.input("x", torch.randn(n)), trial.output(n)
    kernel[blocks, 64](x, y, n)
    trial.expect("y", y, x.relu(), ulps=0)
    trial.reads_once(x, slack=1.5)  # the compiler unrolls the loop, which can split a warp


def _ragged_sectors() -> int:
    a = torch.zeros(8, 33, device="cpu")
    with simulate("sm_80") as profile:
        matrix_add(a, a, step="rows")
    return profile.global_store_sectors


EXERCISES = [
    Coding(
        name="add-bias",
        title="Add a bias",
        file=HERE / "add_bias.cu",
        function="add_bias",
        run=_run_bias,
        cases=[{"rows": 21, "cols": 75}, {"rows": 50, "cols": 7}, {"rows": 1, "cols": 1}],
        wrong=[
            Wrong({"bias[col]": "bias[row]"}, says="y[0, 1] is"),
            Wrong({"row < rows && ": ""}, says="Out of bounds"),
            Wrong({" && col < cols": ""}, says="Out of bounds"),
        ],
        hints=[
            "Start from `matrix_add_rows`. Which index does `bias` take?",
            "There are spare threads both below the matrix and to its right.",
        ],
        explanation="""Broadcasting is nothing but an index left out. Every row reads the same few
        sectors of `bias`, and on a GPU the caches serve nearly all of those reads.""",
    ),
    Coding(
        name="coalesce-relu",
        title="Right, and wasteful",
        file=HERE / "relu.cu",
        function="relu",
        run=_run_relu,
        cases=[{"n": 1999, "blocks": 2}, {"n": 3001, "blocks": 3}, {"n": 5, "blocks": 1}],
        wrong=[
            Wrong({"i += threads": "i += blockDim.x"}, says="Over budget"),
            Wrong({"i < n;": "i < min(n, threads);"}, says="y[128] was never written"),
        ],
        hints=[
            "On the loop's first pass, which 32 elements do the lanes of the first warp read?",
            "Deal the elements out like cards: one to each thread, and then round again.",
        ],
        explanation="""A stretch for each thread is right for a CPU, where each core has its own
        cache to keep to. Here it puts the lanes of a warp `share` elements apart. In the solution,
        which is called a *grid-stride loop*, the whole grid moves along the array together.""",
    ),
    Prediction(
        name="ragged-row-sectors",
        title="One column too many",
        compute=_ragged_sectors,
        unit="sectors",
        hints=[
            "Row $r$ starts at byte $132r$. Which rows start where a sector does?",
            "Each row is shared by two warps, one with 32 elements and one with a single element.",
        ],
        explanation="""Only row 0 starts on a boundary, so its first warp touches 4 sectors, and
        those of the other seven rows touch 5. The last column takes eight more warps, with a sector
        each: $4 + 35 + 8$. The matrix fills only 33. This is one reason why the widths of a model's
        layers are multiples of a power of two.""",
    ),
]
