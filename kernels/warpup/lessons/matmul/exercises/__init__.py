"""The exercises of "Matrix multiply"."""

from pathlib import Path
from typing import Any

import torch

from warpup.basics.launching import step_kernel
from warpup.hardware.rounding import ceil_div
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.runtime.target import simulate

HERE = Path(__file__).parent


def _thin_tile_sectors() -> int:
    a, b, c = (torch.ones(128, 128) for _ in range(3))
    with simulate("sm_80") as profile:
        step_kernel("matmul", "triton")[2, 8](a, b, c, 128, 128, 128, 16, 64, 16)
    return profile.global_load_sectors


def _run_product(kernel: Any, trial: Trial, M: int, N: int, K: int) -> None:
    a, b = trial.input("a", torch.randn(M, K)), trial.input("b", torch.randn(K, N))
    c = trial.output(M, N)
    kernel[(ceil_div(N, 16), ceil_div(M, 16)), (16, 16)](a, b, c, M, N, K)
    trial.expect("c", c, a.double() @ b.double())
    trial.uses_shared_memory()


def _run_linear(kernel: Any, trial: Trial, M: int, N: int, K: int) -> None:
    x, w = trial.input("x", torch.randn(M, K)), trial.input("w", torch.randn(N, K))
    bias = trial.input("bias", torch.randn(N))
    y = trial.output(M, N)
    across = ceil_div(N, 32)
    kernel[across, ceil_div(M, 32)](x, w, bias, y, M, N, K, 32)
    trial.expect("y", y, (x.double() @ w.double().T + bias.double()).relu())
    # A tile's row of 32 results may straddle 5 sectors.
    trial.at_most("Store each result once, after the loop.", global_store_sectors=5 * M * across)


EXERCISES = [
    Prediction(
        name="thin-tile-sectors",
        title="What does a thin tile load?",
        compute=_thin_tile_sectors,
        unit="sectors",
        hints=[
            "Each matrix fills 2,048 sectors. How many programs read a given row of $A$, and how "
            "many a given column of $B$?"
        ],
        explanation="""The grid is 8 programs high and 2 wide. So $A$ is read twice and $B$ eight
        times: $2{,}048 \\times (2 + 8)$. `BLOCK_K` plays no part. Tiles of 32 × 32 have the same
        area, and would load $2{,}048 \\times (4 + 4)$.""",
    ),
    Coding(
        name="overwritten-tile",
        title="Right for one tile",
        file=HERE / "racing_product.cu",
        function="racing_product",
        run=_run_product,
        cases=[{"M": 20, "N": 35, "K": 16}, {"M": 20, "N": 35, "K": 50}],
        wrong=[Wrong({"__syncthreads();  // nobody": "__syncwarp();  // nobody"}, says="K = 50")],
        hints=["One warp finishes its sum while another has barely begun. What does it do next?"],
        explanation="""A fast warp goes round the loop, and stores its part of the next tiles over
        numbers that a slow warp has yet to read. A tile that is reused needs a barrier between the
        writes and the reads, and another between the reads and the next writes.""",
    ),
    Coding(
        name="triton-linear",
        title="A whole layer in Triton",
        file=HERE / "linear_relu.py",
        function="linear_relu",
        run=_run_linear,
        cases=[{"M": 45, "N": 70, "K": 50}, {"M": 3, "N": 5, "K": 7}],
        wrong=[
            Wrong({"tl.trans(w)": "w"}, says="It should be"),
            Wrong({"bias[None, :]": "bias[:, None]"}, says="It should be"),
            Wrong({", mask=cols < N, other=0.0": ""}, says="Out of bounds"),
        ],
        hints=[
            """The weight for output `col` and input `k` is at `col * K + k`. Load a tile of rows of
            `w`, just as for `x`, and turn it with `tl.trans`.""",
            """The bias is a one-dimensional tile, which needs a mask too. `tl.maximum(t, 0.0)` is
            the ReLU of a tile. Remember `input_precision`.""",
        ],
        explanation="""The bias and the ReLU are applied while the tile is still in registers, so
        they cost almost nothing. As separate kernels, each would read and write the whole result.
        Attention uses both of these ideas: its first product is $QK^\\top$, and it does its softmax
        before the tile leaves the chip.""",
    ),
]
