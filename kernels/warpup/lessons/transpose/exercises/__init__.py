"""The exercises of "Transpose"."""

from pathlib import Path
from typing import Any

import torch

from warpup.basics import transpose
from warpup.basics.launching import step_kernel
from warpup.hardware.rounding import ceil_div
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.runtime.target import simulate

HERE = Path(__file__).parent


def _wavefronts_with_wide_padding() -> int:
    source = step_kernel("transpose", "padded").source.replace("TILE + 1]", "TILE + 4]")
    with simulate("sm_80") as profile:
        transpose(torch.randn(128, 128), step=CudaKernel(source, "transpose_padded"))
    return profile.shared_load_wavefronts


def _run_strip(kernel: Any, trial: Trial, rows: int, cols: int) -> None:
    x = trial.input("x", torch.randn(rows, cols))
    y = trial.output(cols, rows)
    kernel[ceil_div(rows, 32), (32, 32)](x, y, rows, cols)
    trial.expect("y", y, x.T, ulps=0)
    trial.uses_shared_memory()


def _run_split(kernel: Any, trial: Trial, n: int) -> None:
    x = trial.input("x", torch.randn(n, 2))
    a, b = trial.output(n), trial.output(n)
    kernel[ceil_div(n, 128), 256](x, a, b, n)
    trial.expect("a", a, x[:, 0], ulps=0)
    trial.expect("b", b, x[:, 1], ulps=0)
    trial.no_conflicts()
    used = compile(kernel).shared_bytes
    trial.require(used <= 1024, f"It has {used:,} bytes of shared memory, and may have 1,024.")


def _run_turn(kernel: Any, trial: Trial, rows: int, cols: int) -> None:
    x = trial.input("x", torch.randn(rows, cols))
    y = trial.output(cols, rows)
    kernel[(ceil_div(cols, 32), ceil_div(rows, 32)), (32, 32)](x, y, rows, cols)
    trial.expect("y", y, x.rot90(), ulps=0)
    if rows % 8 == cols % 8 == 0:  # every row starts on a sector
        trial.reads_once(x)
        trial.at_most("A warp should store along a row of y.", global_store_sectors=x.numel() // 8)
    trial.no_conflicts()


EXERCISES = [
    Prediction(
        name="wider-padding",
        title="Is more padding better?",
        compute=_wavefronts_with_wide_padding,
        unit="wavefronts",
        hints=[
            "Lane $i$ reads word $36i + c$. Which is the first lane to share a bank with lane 0?",
            "One warp's read fetches 32 of the $128^2$ elements.",
        ],
        explanation="""The stride is 36 words and $\\gcd(36, 32) = 4$, so a column lies in eight
        banks, with four words in each. There are $128^2 / 32 = 512$ reads, of four wavefronts each.
        What helps is not the amount of padding, but an odd stride.""",
    ),
    Coding(
        name="strip-race",
        title="Find the race",
        file=HERE / "transpose_strip.cu",
        function="transpose_strip",
        run=_run_strip,
        cases=[{"rows": 45, "cols": 100}, {"rows": 64, "cols": 64}, {"rows": 1, "cols": 33}],
        wrong=[Wrong({"__syncthreads();  //": "__syncwarp();  //"}, says="Race in shared memory")],
        hints=[
            "It is right whenever `cols` is at most 32. What is new on the loop's second turn?",
            "Let warp 0 be fast and warp 1 slow. What does warp 0 do after it has stored to `y`?",
        ],
        explanation="""The first barrier keeps a read from coming before the write that it needs.
        The second keeps the *next* write from coming before that read. A loop that refills a
        shared tile needs both, and the tiled matrix product will be such a loop.""",
    ),
    Coding(
        name="split-pairs",
        title="Remove the conflicts",
        file=HERE / "split_pairs.cu",
        function="split_pairs",
        run=_run_split,
        cases=[{"n": 256}, {"n": 333}, {"n": 1}],
        wrong=[
            Wrong({"i ^ (i / 32 % 2)": "i ^ 1"}, says="bank conflicts"),
            Wrong({"i ^ (i / 32 % 2)": "i + i / 32"}, says="Out of bounds"),
            Wrong(
                {"i ^ (i / 32 % 2)": "i + i / 32", "staged[256]": "staged[264]"},
                says="may have 1,024",
            ),
        ],
        hints=[
            """Draw `staged` as eight rows of 32 banks. A warp writes one whole row. It reads the
            even words of two rows, or the odd ones.""",
            "In every other row, let the even and the odd words change places.",
        ],
        explanation="""`i / 32 % 2` is 1 in the odd rows, and exclusive or with 1 swaps neighbours.
        A warp that wants even elements now finds sixteen in the even banks of one row, and sixteen
        in the odd banks of the next. Each row is only permuted, so the writes stay free of
        conflicts.""",
    ),
    Coding(
        name="quarter-turn",
        title="A quarter turn",
        file=HERE / "quarter_turn.cu",
        function="quarter_turn",
        run=_run_turn,
        cases=[{"rows": 40, "cols": 72}, {"rows": 33, "cols": 50}, {"rows": 1, "cols": 1}],
        wrong=[
            Wrong({"[32][33]": "[32][32]"}, says="bank conflicts"),
            Wrong({"    __syncthreads();\n": ""}, says="Race in shared memory"),
            Wrong({"cols - 1 - (left + warp)": "left + warp"}, says="It should be"),
            Wrong(
                {
                    "left + warp < cols": "left + lane < cols",
                    "top + lane < rows": "top + warp < rows",
                },
                says="nothing wrote",
            ),
        ],
        hints=[
            "It is a transpose whose rows come out in the opposite order.",
            """In the second half, `lane` counts rows of `x` and `warp` counts its columns. The
            bounds check must change with them.""",
        ],
        explanation="""Only the row of `y` differs from a transpose's. Coalescing is about the
        addresses within one warp's access, and the order of whole rows does not affect it.""",
    ),
]
