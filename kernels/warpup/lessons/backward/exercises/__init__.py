"""The exercises of "The backward pass"."""

from pathlib import Path
from typing import Any

import torch
from triton import cdiv

from warpup.hardware.sectors import SECTOR
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.ops.attention.reference import visibility

HERE = Path(__file__).parent
D = BLOCK = 32


def _atomic_additions() -> int:
    length, head_size, keys = 1024, 64, 128
    return head_size * sum(length - first_key for first_key in range(0, length, keys))


def _run_delta(kernel: Any, trial: Trial, N: int, size: float) -> None:
    o, do = (trial.input(name, (size * torch.randn(N, D)).half()) for name in ("o", "do"))
    delta = trial.output(N)
    kernel[(cdiv(N, BLOCK),)](o, do, delta, N, D, BLOCK)
    trial.expect("delta", delta, (o.double() * do.double()).sum(1))
    trial.reads_once(o, do)


def _run_lse_gradient(function: Any, trial: Trial, M: int, N: int) -> None:
    s = torch.randn(M, N, dtype=torch.float64, requires_grad=True)
    v, do, dlse = (torch.randn(shape, dtype=torch.float64) for shape in [(N, 5), (M, 5), (M,)])
    p = s.softmax(dim=1)
    o = p @ v
    (wanted,) = torch.autograd.grad((o, s.logsumexp(dim=1)), s, (do, dlse))
    given = {"p": p, "v": v, "o": o, "do": do, "dlse": dlse}
    inputs = (trial.input(name, x.detach().float()) for name, x in given.items())
    trial.expect("ds", function(*inputs), wanted)


def _run_window(kernel: Any, trial: Trial, N: int, window: int) -> None:
    q, k, do = (trial.input(name, torch.randn(N, D).half()) for name in ("q", "k", "do"))
    visible = visibility(N, N, causal=True, window=window, device=q.device)
    s = (q.double() @ k.double().T * D**-0.5).masked_fill(~visible, -torch.inf)
    lse = trial.input("lse", s.logsumexp(dim=1).float().cpu())
    dv = trial.output(N, D, dtype=torch.float16)
    kernel[(cdiv(N, BLOCK),)](q, k, do, dv, lse, N, window, D**-0.5, D, BLOCK, BLOCK)
    trial.expect("dv", dv, s.softmax(dim=1).T @ do.double())

    tiles = sum(bool(t.any()) for rows in visible.split(BLOCK) for t in rows.split(BLOCK, dim=1))
    # A visit loads a tile each of Q and dO, and lse, which several warps may read for themselves.
    limit = int((2.5 * tiles + cdiv(N, BLOCK)) * BLOCK * D * q.element_size() / SECTOR)
    trial.at_most(f"Only {tiles} tiles have a visible score.", global_load_sectors=limit)


EXERCISES = [
    Prediction(
        name="atomic-additions",
        title="Count the atomic additions",
        compute=_atomic_additions,
        unit="additions",
        hints=[
            "How many programs are there, and where does each one's loop start?",
            "A program adds to every element of $dQ$ from the row of its own first key down.",
        ],
        explanation=r"""The eight programs add to $1{,}024 + 896 + \dots + 128 = 4{,}608$ rows of 64
        numbers, so the average element is added to 4.5 times. `BLOCK_M` plays no part. Doubling
        `BLOCK_N` nearly halves the count, but it also doubles `dk` and `dv`, and the registers
        are already full.""",
    ),
    Coding(
        name="row-delta",
        title="Delta in one pass",
        file=HERE / "row_delta.py",
        function="delta_kernel",
        run=_run_delta,
        cases=[{"N": 64, "size": 1}, {"N": 77, "size": 1}, {"N": 5, "size": 300}],
        wrong=[
            Wrong(
                {"o.to(tl.float32) * do.to(tl.float32)": "(o * do).to(tl.float32)"},
                says="It should be",
            ),
            Wrong({", mask=rows < N)": ")"}, says="Out of bounds"),
        ],
        hints=[
            "The offsets and the mask are those with which `dq_kernel` loads `do`.",
            "The product of two float16 tiles is float16. Convert before you multiply.",
        ],
        explanation=r"""In float16 each product would be rounded to 11 bits, and would overflow
        above 65,504. Accuracy matters here because $\Delta$ is *subtracted* from $dP$: where one
        key has nearly all of a row's weight, the two are nearly equal, and what is left is mostly
        their error.""",
    ),
    Coding(
        name="lse-gradient",
        title="A gradient for the log-sum-exp",
        file=HERE / "lse_gradient.py",
        function="score_gradient",
        run=_run_lse_gradient,
        cases=[{"M": 7, "N": 7}, {"M": 3, "N": 20}],
        wrong=[Wrong({"- dlse": "+ dlse"}, says="It should be")],
        hints=[
            r"Differentiate $\mathit{lse}_i = \ln \sum_j e^{s_{ij}}$ with respect to $s_{ij}$.",
            """A score now reaches the loss by one more route, and routes add. The new term has a
            factor in common with the old ones.""",
        ],
        explanation=r"""The derivative of $\mathit{lse}_i$ with respect to $s_{ij}$ is $p_{ij}$, so
        $ds_{ij}$ gains $p_{ij}\, d\mathit{lse}_i$. That is the same as making $\Delta_i$ smaller by
        $d\mathit{lse}_i$, and neither kernel's loop has to change. The package does exactly
        this.""",
    ),
    Coding(
        name="window-dv",
        title="A window, seen from the keys",
        file=HERE / "window_dv.py",
        function="window_dv_kernel",
        run=_run_window,
        cases=[{"N": 96, "window": 2}, {"N": 250, "window": 33}, {"N": 70, "window": 100}],
        wrong=[
            Wrong({"age < window": "age <= window"}, says="It should be"),
            Wrong({"BLOCK_N - 1 + window": "window"}, says="It should be"),
            Wrong({"BLOCK_N - 1 + window": "BLOCK_N - 2 + window"}, says="It should be"),
            Wrong({"tl.minimum(first_key + BLOCK_N - 1 + window, N)": "N"}, says="Over budget"),
        ],
        hints=[
            "Query $i$ sees the keys from $i - w + 1$ to $i$. So which queries see key $j$?",
            "Of the program's keys, the last stays in view longest.",
        ],
        explanation=r"""Key $j$ is seen by the queries from $j$ to $j + w - 1$. The last key is
        `first_key + BLOCK_N - 1`, and `end` is one past its last query. Seen from the keys, the
        forward pass's bounds change ends: the causal rule gives the start of the loop, and the
        window its end. The mask has to be exactly the forward pass's, since a score that had no
        part in $\mathit{lse}$ can give a weight far above 1.""",
    ),
]
