"""The exercises of "Softmax"."""

from pathlib import Path
from typing import Any

import torch

from warpup.basics import softmax
from warpup.hardware.rounding import ceil_div
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.runtime.target import simulate

HERE = Path(__file__).parent


def _sectors_of_short_rows() -> int:
    with simulate("sm_80") as profile:
        softmax(torch.randn(128, 4), step="thread")
    return profile.global_load_sectors


def _run_sum(kernel: Any, trial: Trial, cols: int) -> None:
    x = trial.input("x", torch.randn(5, cols))
    sums = trial.output(5)
    kernel[5, 256](x, sums, cols)
    trial.expect("sums", sums, x.double().sum(dim=1))


def _run_narrow(kernel: Any, trial: Trial, rows: int, cols: int, mean: float) -> None:
    x = trial.input("x", mean + 3 * torch.randn(rows, cols))
    y = trial.output(rows, cols)
    kernel[ceil_div(rows, 4), 128](x, y, rows, cols)
    trial.expect("y", y, x.double().softmax(dim=1))
    trial.at_most("Use shuffles, and no shared memory.", shared_store_wavefronts=0)
    if cols % 8 == 0:  # every row starts on a sector
        trial.reads_once(x)


def _run_argmax(kernel: Any, trial: Trial, cols: int, ties: bool) -> None:
    values = torch.randint(8, (9, cols)).float() if ties else torch.randn(9, cols)
    x = trial.input("x", values - 10)
    chosen = trial.output(9, dtype=torch.int32)
    kernel[9, 32](x, chosen, cols)
    trial.expect("chosen", chosen, x.argmax(dim=1).int())
    trial.at_most("Use shuffles, and no shared memory.", shared_store_wavefronts=0)


EXERCISES = [
    Prediction(
        name="short-row-sectors",
        title="A thread for a very short row",
        compute=_sectors_of_short_rows,
        unit="sectors",
        hints=[
            "A row is 16 bytes. How many sectors do a warp's 32 lanes touch in one load?",
            "Count the warps, the passes, and the loads in each pass.",
        ],
        explanation="""Two rows share a sector, so one load touches 16 sectors and not 32. Each of
        4 warps makes 3 passes of 4 loads: $4 \\times 3 \\times 4 \\times 16$. The matrix fills only
        64 sectors.""",
    ),
    Coding(
        name="last-warp-race",
        title="One barrier too few",
        file=HERE / "row_sum.cu",
        function="row_sum",
        run=_run_sum,
        cases=[{"cols": 1000}, {"cols": 77}, {"cols": 1}],
        wrong=[Wrong({"half > 32": "half > 64"}, says="Race in shared memory")],
        hints=[
            "Who wrote the `tree[16]` that thread 0 reads when `half` is 16? What lies in between?",
            "There is a barrier for the lanes of one warp.",
        ],
        explanation="""Being in one warp does not order two threads' accesses. The lanes may be
        scheduled apart, and with no barrier the compiler may move a read ahead of another lane's
        write. `__syncwarp()` forbids both. A `__syncthreads()` in every round is also right, and
        shuffles are better than either.""",
    ),
    Coding(
        name="narrow-softmax",
        title="A warp for a row",
        file=HERE / "narrow_softmax.cu",
        function="narrow_softmax",
        run=_run_narrow,
        cases=[
            {"rows": 8, "cols": 32, "mean": 100},
            {"rows": 7, "cols": 19, "mean": -200},
            {"rows": 10, "cols": 8, "mean": 0},
            {"rows": 1, "cols": 1, "mean": 0},
        ],
        wrong=[
            Wrong({"-INFINITY": "0.0f"}, says="mean = -200"),
            Wrong({"expf(value - m)": "expf(value)"}, says="mean = 100"),
            Wrong({"float m = value;": "float m = x[row * cols + lane % cols];"}, says="read once"),
        ],
        hints=[
            "Each lane keeps one element in a variable. You need two butterflies.",
            """Lanes past the end of the row must take part in the shuffles. Which value never wins
            a maximum, and has an exponential of 0?""",
        ],
        explanation="""Spare lanes hold $-\\infty$, which is neutral for the maximum and becomes 0,
        which is neutral for the sum. The warps never wait for each other.""",
    ),
    Coding(
        name="row-argmax",
        title="Choose the next token",
        file=HERE / "row_argmax.cu",
        function="row_argmax",
        run=_run_argmax,
        cases=[
            {"cols": 1001, "ties": False},
            {"cols": 5, "ties": False},
            {"cols": 70, "ties": True},
        ],
        wrong=[
            Wrong({" || (their_best == best && their_where < where)": ""}, says="ties = True"),
            Wrong({"            best = their_best;\n": ""}, says="It should be"),
        ],
        hints=[
            "Reduce the pair (`best`, `where`). It takes two shuffles in each round.",
            "Do both shuffles before any `if`, so that all 32 lanes take part in them.",
        ],
        explanation="""The rule for ties is what makes the operation commutative. Without it, each
        of two equal lanes keeps its own column, and the answer depends on the shape of the
        butterfly.""",
    ),
]
