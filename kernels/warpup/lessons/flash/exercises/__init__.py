"""The exercises of "FlashAttention"."""

from functools import reduce
from pathlib import Path
from typing import Any

import torch

from warpup.lessons.flash.steps.fused import fused
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.ops.attention.reference import random_inputs
from warpup.ops.tiles import Tiles
from warpup.runtime.target import simulate

HERE = Path(__file__).parent


def _run_lse(kernel: Any, trial: Trial, N: int, mean: float) -> None:
    s = trial.input("s", mean + 3 * torch.randn(5, N))
    lse = trial.output(5)
    kernel[(5,)](s, lse, N, 128)
    trial.expect("lse", lse, s.double().logsumexp(dim=1))
    trial.reads_once(s, slack=1.4)


def _run_merge(merge: Any, trial: Trial, parts: tuple[int, ...], mean: float) -> None:
    """Merges the parts from left to right, so that each result is used again."""
    s = mean + 3 * torch.randn(7, sum(parts), dtype=torch.float64)
    v = torch.randn(sum(parts), 5, dtype=torch.float64)
    results = [
        (
            trial.input("a part's o", (s_part.softmax(dim=1) @ v_part).float()),
            trial.input("a part's lse", s_part.logsumexp(dim=1).float()),
        )
        for s_part, v_part in zip(s.split(parts, dim=1), v.split(parts), strict=True)
    ]
    o, lse = reduce(lambda so_far, part: merge(*so_far, *part), results)
    trial.expect("lse", lse, s.logsumexp(dim=1))
    trial.expect("o", o, s.softmax(dim=1) @ v)


def _sectors_loaded() -> int:
    with simulate("sm_80") as profile:
        fused(*random_inputs(1, 1, 512, 64), tiles=Tiles(m=128, n=32))
    return profile.global_load_sectors


EXERCISES = [
    Coding(
        name="online-lse",
        title="A log-sum-exp in one pass",
        file=HERE / "online_lse.py",
        function="lse_kernel",
        run=_run_lse,
        cases=[{"N": 100, "mean": 0}, {"N": 421, "mean": 100}, {"N": 421, "mean": -200}],
        wrong=[
            Wrong({"tl.exp(m - m_new) * l": "l"}, says="mean = 100"),
            Wrong({'other=-float("inf")': "other=0.0"}, says="It should be"),
            Wrong({', mask=cols < N, other=-float("inf")': ""}, says="Out of bounds"),
        ],
        hints=[
            "Take the step that we derived, and leave out the line for `acc`.",
            """A lane past the end of the row must add nothing to `l`, and must never be the
            maximum. Which `other=` does both?""",
        ],
        explanation="""Lanes past the end load as $-\\infty$, whose exponential is 0. On the first
        tile $\\alpha = e^{-\\infty} = 0$, which multiplies an `l` that is 0 anyway.""",
    ),
    Prediction(
        name="taller-tile-sectors",
        title="What does a taller tile save?",
        compute=_sectors_loaded,
        unit="sectors",
        hints=["One of $Q$, $K$ and $V$ fills 2,048 sectors. How many programs read each?"],
        explanation="""There are $512 / 128 = 4$ programs. Between them they read $Q$ once, and each
        reads all of $K$ and $V$: $2{,}048 \\times (1 + 4 + 4)$. `BLOCK_N` plays no part.""",
    ),
    Coding(
        name="merge-parts",
        title="Merge any number of parts",
        file=HERE / "merge_parts.py",
        function="merge",
        run=_run_merge,
        cases=[
            {"parts": (20, 13), "mean": 0},
            {"parts": (9, 30, 1, 17), "mean": 0},
            {"parts": (11, 0, 6), "mean": 95},
        ],
        wrong=[
            Wrong({"torch.maximum(lse1, lse2)": "0"}, says="mean = 95"),
            Wrong({"m + torch.log(l1 + l2)": "lse1 + lse2"}, says="lse[0] is"),
        ],
        hints=[
            r"""A finished part is a running state in disguise: $m = \mathit{lse}$, $l = 1$ and
            $\mathit{acc} = o$. Bring both parts to the same maximum, and add them."""
        ],
        explanation=r"""This is the online step once more, with a whole part in place of a tile. The
        order of the merges does not matter, so the parts can be combined in a tree, like the terms
        of any other sum. A part with no keys has $\mathit{lse} = -\infty$, and gets no say.""",
    ),
]
