"""The exercises of "Tile schedules"."""

from pathlib import Path
from typing import Any

import torch
from triton import cdiv

from warpup.hardware.sectors import SECTOR
from warpup.lessons.tiles.schedule import visits
from warpup.lessons.tiles.steps.ordered import ordered
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.ops.tiles import Tiles
from warpup.runtime.compiler import compile

HERE = Path(__file__).parent
D = BLOCK = 32


def _tiles_visited() -> int:
    schedule = visits(4096, 128, 64, causal=True, window=256)
    return sum(visit.end - visit.begin for visit in schedule)


def _shared_kilobytes() -> float:
    x = torch.empty(1, 1, 4096, 64, dtype=torch.bfloat16)
    tiles = Tiles(m=128, n=64, warps=8, stages=4)
    return compile(ordered, x, x, x, causal=True, tiles=tiles, arch="sm_90").shared_bytes / 1024


def _run_packed(kernel: Any, trial: Trial, lengths: tuple[int, ...]) -> None:
    N, sizes = sum(lengths), torch.tensor(lengths)
    starts = (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
    q, k, v = (trial.input(name, torch.randn(N, D).half()) for name in "qkv")
    first = trial.input("first", starts.int())
    o = trial.output(N, D, dtype=torch.float16)
    kernel[(cdiv(N, BLOCK),)](q, k, v, o, first, N, D**-0.5, D, BLOCK, BLOCK)

    visible = (torch.arange(N) >= starts[:, None]).tril()
    s = (q.double() @ k.double().T * D**-0.5).masked_fill(~visible.to(q.device), -torch.inf)
    trial.expect("o", o, s.softmax(dim=1) @ v.double())

    tiles = sum(bool(t.any()) for rows in visible.split(BLOCK) for t in rows.split(BLOCK, dim=1))
    # A program also loads its tile of Q, and `first`, for which half a tile is plenty.
    limit = int((2 * tiles + 1.5 * cdiv(N, BLOCK)) * BLOCK * D * q.element_size() / SECTOR)
    trial.at_most(f"Only {tiles} tiles have a visible score.", global_load_sectors=limit)


EXERCISES = [
    Prediction(
        name="window-tiles",
        title="Count the tiles under a window",
        compute=_tiles_visited,
        unit="tiles",
        hints=[
            """Work out `begin` and `end` for a program in the middle, such as the one whose first
            row is 1,024. Then see which programs are cut short by the start of the sequence."""
        ],
        explanation=r"""The program at row 1,024 starts at the tile that holds key 769, which is at
        768, and ends at 1,152. That is 6 tiles. The first two of the 32 programs have only 2 and 4,
        so the total is $2 + 4 + 30 \times 6$. A query needs 256 keys, and its program visits 384:
        with tiles this tall, a third of the work is thrown away.""",
    ),
    Prediction(
        name="stages-shared-memory",
        title="Will two fit?",
        compute=_shared_kilobytes,
        unit="KB",
        hints=["There is one tile of $Q$, and each stage has one tile of $K$ and one of $V$."],
        explanation=r"""A row is 128 bytes, and there are $128 + 2 \times 4 \times 64 = 640$ rows.
        The card keeps another 1 KB for each program, so two fit in an SM's 228 KB and three do not.
        With 3 stages, three would: set it in the widget above, and see whether the registers
        agree.""",
    ),
    Coding(
        name="packed-documents",
        title="Skip the other documents",
        file=HERE / "packed.py",
        function="packed_kernel",
        run=_run_packed,
        cases=[{"lengths": (64, 96, 32)}, {"lengths": (70, 5, 100, 1, 43)}, {"lengths": (77,)}],
        wrong=[
            Wrong({"tl.min(first, axis=0)": "tl.max(first, axis=0)"}, says="It should be"),
            Wrong({"tl.min(first, axis=0)": "0"}, says="Over budget"),
            Wrong({"tl.minimum(first_row + BLOCK_M, N)": "N"}, says="Over budget"),
        ],
        hints=[
            "The causal rule gives `end`, just as in step 1.",
            """A tile of queries can hold the end of one document and the start of the next. Which
            of its rows looks furthest back? `tl.min` and `tl.max` reduce a tile to one number.""",
        ],
        explanation="""The row that looks furthest back has the smallest `first`. Rows past the end
        load `N` there, so they never win. Rounding `begin` down to a whole tile is just as right.
        The bounds now come from data, so they are not known when the kernel is compiled, and that
        costs nothing: the time follows the sum of the squares of the documents' lengths, and not
        the square of their sum.""",
    ),
]
