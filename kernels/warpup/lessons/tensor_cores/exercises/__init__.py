"""The exercises of "Tensor cores by hand"."""

from pathlib import Path
from typing import Any

import torch

from warpup.hardware.cards import WARP_SIZE
from warpup.lessons.tensor_cores.by_hand import by_hand
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.ops.attention.reference import random_inputs
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import CudaKernel, kernel_file
from warpup.runtime.target import simulate

HERE = Path(__file__).parent


def _thread_of_score() -> int:
    warp, row = divmod(43, kernel_file("lessons/tensor_cores/steps/mma.cu").constants("ROWS")[0])
    return WARP_SIZE * warp + 4 * (row % 8) + 29 % 8 // 2


def _wavefronts_of_quarters() -> int:
    tiled = kernel_file("lessons/tensor_cores/steps/tiled.cu")
    runs, quarters = "i / 4 * 16 + threadIdx.x % 4 * 4 + i % 4", "threadIdx.x % 4 * (D / 4) + i"
    edited = CudaKernel(tiled.source.replace(runs, quarters), tiled.name)
    with simulate("sm_80") as one_pass:
        by_hand(*random_inputs(1, 1, 64, 128), step=edited)
    return one_pass.shared_load_wavefronts // 4


def _run_row_sums(kernel: Any, trial: Trial, n: int) -> None:
    p = trial.input("p", torch.rand(16, n).half())
    sums = trial.output(16)
    kernel[1, 32](p, sums, n)
    trial.expect("l", sums, p.double().sum(dim=1))
    ptx = compile(kernel).ptx
    trial.require(
        "mma.sync" in ptx and "shfl" not in ptx,
        "The sums are right, but this exercise must use mma, and no shuffle.",
    )


def _run_left_operands(kernel: Any, trial: Trial, width: int) -> None:
    x = trial.input("x", torch.randn(16, width).half())
    same, transposed = (trial.output(16, 16, dtype=torch.float16) for _ in range(2))
    kernel[1, 32](x, same, transposed, width)
    trial.expect("same", same, x[:, :16], ulps=0)
    trial.expect("transposed", transposed, x[:, :16].T, ulps=0)


EXERCISES = [
    Prediction(
        name="whose-score",
        title="Whose score is it?",
        compute=_thread_of_score,
        unit="as the thread's index",
        hints=[
            """Each warp has 16 queries. Which warp is it, and which row of which square?""",
            """The row within the square is $g$. The column within the square is $t$ or $t + 1$.""",
        ],
        explanation=r"""Query 43 is row 11 of warp 2, which is row $g = 3$ of a lower square. Key 29
        is column 5 of `s[3]`, so $t = 4$, and the lane is the third of its group:
        $4 \times 3 + 2 = 14$. The thread is $2 \times 32 + 14$, and it has the score in
        `s[3][3]`.""",
    ),
    Prediction(
        name="plain-quarters",
        title="A plain quarter for each lane",
        compute=_wavefronts_of_quarters,
        unit="wavefronts",
        hints=[
            """The tile holds floats. How many words apart do the four lanes of a query read?""",
            """Lanes that read the same word do not conflict. How many different words are wanted
            from one bank?""",
        ],
        explanation="""A quarter of a row is 32 floats, which is exactly once round the banks. The
        four lanes of a query would always want different words of the same banks, so every load
        would take four times as long. With runs of four, they read 16 neighbouring words.""",
    ),
    Coding(
        name="sums-by-mma",
        title="Row sums without a shuffle",
        file=HERE / "row_sums.cu",
        function="row_sums",
        run=_run_row_sums,
        cases=[{"n": 8}, {"n": 72}],
        wrong=[
            Wrong({"0x3C003C00": "0x3C00"}, says="It should be"),
            Wrong({"= c[2]": "= c[1]"}, says="l[8]"),
            Wrong({'"r"(a[0]), "r"(a[1])': '"r"(a[1]), "r"(a[0])'}, says="l[0]"),
        ],
        hints=[
            """What is $PB$, if every element of $B$ is 1?""",
            """In float16, 1.0 has the bits `0x3C00`, and a register holds two numbers. `one_mma`
            shows the instruction.""",
        ],
        explanation="""Every column of the product holds the row sums, so all four lanes of a group
        get the sum of row `g` in `c[0]`, and that of row `g + 8` in `c[2]`. The tensor core has
        carried numbers between lanes, which is the work of a shuffle. In attention, this amounts
        to giving $V$ some more features that are always 1: then `l` is one more part of `acc`. No
        such trick finds a maximum.""",
    ),
    Coding(
        name="left-operands",
        title="Point ldmatrix at a left operand",
        file=HERE / "left_operands.cu",
        function="left_operands",
        run=_run_left_operands,
        cases=[{"width": 16}, {"width": 64}],
        wrong=[
            Wrong({"lane % 16 * width + lane / 16 * 8": "lane * 8"}, says="same["),
            Wrong({"lane % 16 * width + lane / 16 * 8": "lane * 4"}, says="Misaligned"),
            Wrong({"tile + turned": "tile + plain"}, says="transposed[0, 8]"),
        ],
        hints=[
            """Lanes $8i$ to $8i + 7$ choose what goes into `a[i]`. Label the widget's **m16n8k16**
            with registers: which quarter of $A$ is `a[1]`?""",
            """`.trans` turns each 8 × 8 square where it stands, and does not move it. Which quarter
            of the tile becomes the bottom left of its transpose?""",
        ],
        explanation="""The registers of $A$ go down and then across, so lanes 0 to 15 point to the
        first piece of the 16 rows, and the others to the second. For the transpose, `a[1]` must be
        the tile's top right, so the two middle groups of lanes change places. These are the
        chapter's two formulas, exchanged: $V$ used the first, and $K$ the second.""",
    ),
]
