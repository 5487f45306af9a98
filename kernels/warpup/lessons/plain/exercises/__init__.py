"""The exercises of "Attention, plainly"."""

from pathlib import Path
from typing import Any

import torch
from triton import cdiv

from warpup.lessons.plain.steps.scores import scores
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.ops.attention.reference import random_inputs
from warpup.ops.tiles import Tiles
from warpup.runtime.target import simulate

HERE = Path(__file__).parent
D = 32


def _sectors_loaded() -> int:
    q, k, _ = random_inputs(1, 1, 512, 64)
    with simulate("sm_80") as profile:
        scores(q, k, tiles=Tiles(m=128, n=32))
    return profile.global_load_sectors


def _run_one_query(kernel: Any, trial: Trial, H: int, GROUP: int, N: int) -> None:
    q = trial.input("q", torch.randn(H, D))
    k = trial.input("k", torch.randn(H // GROUP, N, D))
    s = trial.output(H, N)
    kernel[H, cdiv(N, 32)](q, k, s, N, D**-0.5, GROUP, D, 32)
    keys = k.double().repeat_interleave(GROUP, dim=0)
    trial.expect("s", s, torch.einsum("hd,hnd->hn", q.double(), keys) * D**-0.5)


def _run_short_rows(kernel: Any, trial: Trial, N: int, spread: float) -> None:
    q = trial.input("q", (spread * torch.randn(N, D)).half())
    k = trial.input("k", torch.randn(N, D).half())
    p = trial.output(N, N, dtype=torch.float16)
    kernel[(cdiv(N, 16),)](q, k, p, N, D**-0.5, D, 16, 64)
    trial.expect("p", p, (q.double() @ k.double().T * D**-0.5).softmax(dim=1))


EXERCISES = [
    Prediction(
        name="scores-sectors",
        title="Who reads what again?",
        compute=_sectors_loaded,
        unit="sectors",
        hints=[
            """Draw $S$ as a grid of tiles. A row of $Q$ is loaded once for each tile across, and a
            row of $K$ once for each tile down."""
        ],
        explanation=r"""The grid is $512 / 32 = 16$ tiles across and $512 / 128 = 4$ down, so $Q$ is
        read 16 times and $K$ 4 times: $2{,}048 \times 20$. Square tiles of the same area read each
        8 times, for a total of 16. As in any matrix product, a square tile does the most arithmetic
        for the bytes that it loads.""",
    ),
    Coding(
        name="one-query",
        title="One query, grouped heads",
        file=HERE / "one_query.py",
        function="one_query_kernel",
        run=_run_one_query,
        cases=[
            {"H": 2, "GROUP": 1, "N": 64},
            {"H": 6, "GROUP": 2, "N": 75},
            {"H": 4, "GROUP": 2, "N": 3},
        ],
        wrong=[
            Wrong({"head // GROUP * N": "head * N"}, says="Out of bounds"),
            Wrong({"head // GROUP": "head % (tl.num_programs(0) // GROUP)"}, says="s[1, 0] is"),
            Wrong({", s, mask=cols < N": ", s"}, says="N = 75"),
        ],
        hints=[
            """Feature $d$ of key $j$ in key head $g$ is at $(gN + j)D + d$. Which $g$ does this
            query head use?""",
            """`tl.dot` is for two matrices. For a matrix and a vector, multiply with broadcasting,
            and use `tl.sum` along the features.""",
        ],
        explanation="""Grouping costs one division, `head // GROUP`, and no copy of the keys. Notice
        how little arithmetic there is: two FLOPs for each number loaded. That is why decode
        is memory-bound.""",
    ),
    Coding(
        name="short-rows",
        title="Fuse two of the three",
        file=HERE / "short_rows.py",
        function="short_rows_kernel",
        run=_run_short_rows,
        cases=[{"N": 64, "spread": 1}, {"N": 37, "spread": 1}, {"N": 50, "spread": 60}],
        wrong=[
            Wrong({'    s = tl.where(cols[None, :] < N, s, -float("inf"))\n': ""}, says="N = 37"),
            Wrong({" - tl.max(s, axis=1)[:, None]": ""}, says="spread = 60"),
        ],
        hints=[
            """Follow `weights_kernel`, for many rows at once. `tl.max(s, axis=1)` has one number
            for each row, and `[:, None]` makes it a column.""",
            """If it passes for `N = 64` and fails for `N = 37`: what is the score of a key that
            was loaded as zeros, and what weight does that score get?""",
        ],
        explanation=r"""A key past the end scores 0, not $-\infty$, so it must be hidden before the
        sum. This kernel never stores $S$, which halves the bytes of the temporaries. But it holds
        all of $K$ and whole rows of scores on the chip, so it works only while $N$ is a few hundred
        at most. The next chapter removes that limit.""",
    ),
]
