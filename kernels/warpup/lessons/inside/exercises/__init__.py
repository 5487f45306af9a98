"""The exercises of "Inside the kernel"."""

from pathlib import Path
from typing import Any

import torch
from triton import cdiv

from warpup.lessons.tiles.steps.ordered import ordered
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.ops.tiles import Tiles
from warpup.runtime.compiled import loops
from warpup.runtime.compiler import compile

HERE = Path(__file__).parent
TILE_BYTES = 64 * 64


def _products_in_a_pass() -> int:
    x = torch.empty(1, 1, 256, 128, dtype=torch.float16)
    tiles = Tiles(m=128, n=64, warps=8)
    return loops(compile(ordered, x, x, x, causal=True, tiles=tiles, arch="sm_80"))[0]["HMMA"]


def _run_row_maxima(kernel: Any, trial: Trial, n: int) -> None:
    s = trial.input("s", torch.randn(16, n) - 5)
    m = trial.output(16)
    kernel[1, 32](s, m, n)
    trial.expect("m", m, s.amax(dim=1), ulps=0)
    trial.at_most("The lanes are in one warp, so use shuffles.", shared_store_wavefronts=0)


def _run_narrow_tile(kernel: Any, trial: Trial, n: int) -> None:
    k = trial.input("k", torch.randn(n, 4, 8).half())
    out = trial.output(4, n, 8, dtype=torch.float16)
    kernel[cdiv(n, 64), 256](k, out, n)
    trial.expect("out", out, k.transpose(0, 1), ulps=0)
    trial.no_conflicts()
    used = compile(kernel).shared_bytes
    trial.require(
        used <= TILE_BYTES, f"The tile takes {used:,} bytes, and may take {TILE_BYTES:,}."
    )


EXERCISES = [
    Prediction(
        name="count-the-products",
        title="Count the tensor-core instructions",
        compute=_products_in_a_pass,
        unit="instructions",
        hints=["The warps divide the queries. What are the sizes of one warp's two products?"],
        explanation=r"""Each of the 8 warps still has 16 queries. Its $QK^\top$ is 16 by 64, summed
        over 128 features: $1 \times 8 \times 8 = 64$ instructions. Its $PV$ is 16 by 128, summed
        over 64 keys: $1 \times 16 \times 4 = 64$ more. It has as many scores as before, so a larger
        head doubles the tensor cores' work and adds no exponentials. That is why attention reaches
        more TFLOP/s at $D = 128$ than at 64.""",
    ),
    Coding(
        name="row-maxima",
        title="The maximum, by hand",
        file=HERE / "row_maxima.cu",
        function="row_maxima",
        run=_run_row_maxima,
        cases=[{"n": 64}, {"n": 37}, {"n": 1}],
        wrong=[
            Wrong({"distance = 2": "distance = 16"}, says="It should be"),
            Wrong({"xor_sync(0xffffffff, upper": "down_sync(0xffffffff, upper"}, says="m["),
        ],
        hints=[
            """`__shfl_xor_sync(0xffffffff, x, d)` returns the `x` of lane `lane ^ d`. Which values
            of `d` stay within a group of four lanes?"""
        ],
        explanation="""Exclusive or with 2 and then with 1 never leaves a group of four, and gives
        all four the result. These are the four `SHFL.BFLY` of the line `m_new = ...`. The five
        steps that reduce a whole warp would mix eight different rows.""",
    ),
    Coding(
        name="narrow-swizzle",
        title="A swizzle for narrow rows",
        file=HERE / "narrow_swizzle.cu",
        function="narrow_tile",
        run=_run_narrow_tile,
        cases=[{"n": 64}, {"n": 150}, {"n": 5}],
        wrong=[
            Wrong({"key / 2 % 4": "key % 4"}, says="bank conflicts"),
            Wrong({"key / 2 % 4": "key % 8"}, says="Out of bounds"),
            Wrong({"4 * key + (piece ^ (key / 2 % 4))": "64 * piece + key"}, says="bank conflicts"),
        ],
        hints=[
            """Two rows now share each 128 bytes. Without a swizzle, in which banks is piece 0 of
            rows 0 to 7? Which of those rows collide?""",
            """Even and odd rows are already in different halves of the banks. So it is rows 0, 2,
            4 and 6 that need four different positions.""",
        ],
        explanation=r"""The number that we exclusive-or with must change once for each 128 bytes,
        which is every second row, and must stay below 4 to keep the piece in its row. Triton writes
        this as `perPhase = 2, maxPhase = 4`: compile the chapter's kernel with $D = 32$, and you
        will find it in the TTGIR.""",
    ),
]
