"""The exercises of "Hopper". None needs the card."""

import math
from pathlib import Path
from typing import Any

import torch

from warpup.lessons.hopper.kernels import STEPS, shared_bytes
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.runtime.compiled import loops
from warpup.runtime.compiler import compile

HERE = Path(__file__).parent


def _products() -> int:
    compiled = compile(STEPS["wgmma"].with_settings(BLOCK_N=64), arch="sm_90")
    return next(body["HGMMA"] for body in loops(compiled) if body["HGMMA"])


def _run_ring(position: Any, trial: Trial, slots: int, eager: str) -> None:
    """The `eager` side runs whenever its barrier lets it, and the other only when it cannot."""
    phases = {"producer": [0] * slots, "consumer": [0] * slots}  # of `empty`, and of `full`
    held: list[int | None] = [None] * slots
    done, copies = {"producer": 0, "consumer": 0}, 5 * slots

    def advance(side: str) -> bool:
        n = done[side]
        slot, *parities = position(n, slots)
        trial.require(slot in range(slots), f"Copy {n} goes to slot {slot}, which does not exist.")
        if n == copies or parities[side == "consumer"] % 2 == phases[side][slot] % 2:
            return False
        if side == "producer":
            trial.require(held[slot] is None, f"Copy {n} overwrites copy {held[slot]}, unread.")
        else:
            trial.require(held[slot] == n, f"The consumer reads copy {n} before it has arrived.")
        held[slot] = n if side == "producer" else None
        phases["consumer" if side == "producer" else "producer"][slot] += 1
        done[side] += 1
        return True

    while done["consumer"] < copies:
        trial.require(
            any(advance(side) for side in sorted(done, key=lambda side: side != eager)),
            "Deadlock: the producer waits to start copy {producer}, and the consumer waits for "
            "copy {consumer}.".format(**done),
        )
    uses = torch.tensor(phases["producer"]).float()
    trial.expect("the copies that each slot took", uses, torch.full((slots,), 5.0), ulps=0)


def _run_hopeful(function: Any, trial: Trial, rise: int, careful: int) -> None:
    scores = torch.randn(8, 128).clamp(-2, 2) + rise * torch.arange(8)[:, None]
    v = torch.randn(8, 128, 16)
    o, count = function(scores, v)
    weights = (scores.double().flatten() * math.log(2)).softmax(0)
    trial.expect("o", o.half(), weights @ v.double().flatten(0, 1))
    trial.require(count == careful, f"{careful} of the tiles need a maximum; you counted {count}.")


EXERCISES = [
    Prediction(
        name="hopper-shared-memory",
        title="Room for four stages",
        compute=lambda: shared_bytes(64, 3, 128, 4) // 1024,
        unit="KB",
        hints=["`Shared` has Q, the output on its way out, and the ring. An element is 2 bytes."],
        explanation=r"""Q is $192 \times 64 \times 2$ bytes, or 24 KB, and the output as much again.
        The ring has 8 slots of 16 KB. The barriers need under 200 bytes, but the alignment makes
        that 1 KB. It fits, and the widget shows that it gains nothing over two stages.""",
    ),
    Prediction(
        name="count-the-wgmmas",
        title="Narrower tiles",
        compute=_products,
        unit="instructions",
        hints=["Each `wgmma` covers all of its result, but only 16 terms of the sum."],
        explanation=r"""$QK^\top$ sums over 128 features, so it still takes 8, each half as wide.
        $PV$ sums over 64 keys, and takes 4. The first 8 each read as much of $Q$ as before for half
        the arithmetic, which is why wide tiles pay.""",
    ),
    Coding(
        name="ring-parities",
        title="One bit of phase",
        file=HERE / "ring.py",
        function="ring_position",
        run=_run_ring,
        cases=[{"slots": n, "eager": side} for n in (4, 3) for side in ("producer", "consumer")],
        wrong=[
            Wrong({"(lap - 1) % 2,": "lap % 2,"}, says="Deadlock"),
            Wrong({"(lap - 1) % 2,": "1,"}, says="overwrites"),
            Wrong({", lap % 2": ", (lap - 1) % 2"}, says="Deadlock"),
            Wrong({"n // slots": "n"}, says="before it has arrived"),
        ],
        hints=[
            "Each slot has barriers of its own. How many times has this slot been used before?",
            "On the first lap the slot is empty already. Which parity lets the producer through?",
        ],
        explanation="""Copy n makes lap `n // slots` of its slot, and fills phase `lap` of `full`.
        It must wait for the readers of the lap before, who end phase `lap - 1` of `empty`. On the
        first lap that is phase -1, which a new barrier counts as ended. One bit is enough because
        neither side can get two laps ahead of the other.""",
    ),
    Coding(
        name="hopeful-softmax",
        title="Hope, with a way back",
        file=HERE / "hopeful.py",
        function="hopeful_attention",
        run=_run_hopeful,
        cases=[{"rise": r, "careful": n} for r, n in ((0, 1), (4, 3), (200, 8), (-50, 1))],
        wrong=[
            Wrong({"acc * alpha": "acc"}, says="It should be"),
            Wrong({"p.sum() > 32768": "True"}, says="need a maximum"),
            Wrong(
                {"p = torch.exp2(s - m)\n            careful": "p *= alpha\n            careful"},
                says="It should be",
            ),
        ],
        hints=["The way back is an ordinary step of online softmax. By then `p` may be infinite."],
        explanation="""Rescaling `p` would not do, since an infinite weight has lost its value. That
        is why the kernel keeps `s` until the vote. Scores that fall never need the way back, and
        the first tile always does, as there is no maximum yet.""",
    ),
]
