"""The exercises of "The roofline"."""

from itertools import count
from pathlib import Path
from typing import Any

import torch

from warpup.lessons.roofline.layer_arithmetic import layer_costs
from warpup.lessons.roofline.steps.gpt_block import MODELS
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial

HERE = Path(__file__).parent


def _run_four_tokens(kernel: Any, trial: Trial, K: int, N: int) -> None:
    x, W = trial.input("x", torch.randn(4, K)), trial.input("W", torch.randn(K, N))
    y = trial.output(4, N)
    kernel[(N + 127) // 128, 128](x, W, y, K, N)
    trial.expect("y", y, x.double() @ W.double())
    warps = (N + 31) // 32
    why = "For each k, a warp may load 4 sectors for x and 5 for W, so W can be read only once."
    trial.at_most(why, global_load_sectors=9 * K * warps)


def _batch_at_the_ridge() -> int:
    a, b = 768, 3072
    return next(T for T in count(1) if 2 * T * a * b >= 260 * 2 * (T * a + a * b + T * b))


def _length_where_the_cache_wins() -> int:
    def cache_wins(length: int) -> bool:
        costs = layer_costs(MODELS["GPT-3"]["width"], "decode", 32, length, itemsize=2)
        return costs["attention"].bytes >= costs["linear"].bytes

    return next(filter(cache_wins, count(1)))


EXERCISES = [
    Prediction(
        name="tokens-a-second",
        title="How fast can it talk?",
        compute=lambda: 320e9 / (7e9 * 2),
        unit="tokens a second",
        tolerance=0.05,
        hints=["With one sequence, which roof applies? What must be read for every token?"],
        explanation="""Every token reads all 14 GB of weights, which takes $14 / 320$ of a second,
        or 44 ms. Its 14 GFLOP would take 0.2 ms, so the arithmetic plays no part. With weights of 4
        bits, the limit would be four times as high.""",
    ),
    Prediction(
        name="batch-at-the-ridge",
        title="How large a batch reaches the ridge?",
        compute=_batch_at_the_ridge,
        unit="sequences",
        tolerance=0.03,
        hints=["In 16-bit numbers, $1/I = 1/T + 1/a + 1/b$. In decode, what is $T$?"],
        explanation="""$1/T = 1/260 - 1/768 - 1/3072$. The rule of thumb $I \\approx T$ would say
        260, but this layer is so narrow that its inputs and outputs are by then three quarters the
        size of its weights. The same layer of GPT-3 needs 268.""",
    ),
    Prediction(
        name="cache-against-weights",
        title="When does the cache outweigh the weights?",
        compute=_length_where_the_cache_wins,
        unit="tokens",
        tolerance=0.03,
        hints=["A layer has $12d^2$ weights. How many numbers are in its KV cache?"],
        explanation="""Set $2BNd = 12d^2$, and $N = 6d/B = 2{,}304$. The exact count adds a few
        tokens for the linear layers' inputs and outputs. Both parts are memory-bound, so equal
        bytes mean equal floors.""",
    ),
    Coding(
        name="four-tokens",
        title="Four tokens for the price of one",
        file=HERE / "four_tokens.cu",
        function="four_tokens",
        run=_run_four_tokens,
        cases=[{"K": 37, "N": 200}, {"K": 64, "N": 77}, {"K": 1, "N": 1}],
        wrong=[
            Wrong({"sum[t] += ": "sum[t] = "}, says="It should be"),
            Wrong({"x[t * K + k]": "x[k]"}, says="y[1, 0]"),
            Wrong(
                {"sum[t] += ": "y[t * N + col] = sum[t] += ", "* w;": "* W[k * N + col];"},
                says="Over budget",
            ),
        ],
        hints=[
            "Which loop must be on the outside, if a weight is to be loaded only once?",
            """The thread now has four sums in progress. `float sum[4] = {0.0f, 0.0f, 0.0f, 0.0f};`
            declares an array that belongs to one thread, and lives in its registers.""",
        ],
        explanation="""With the loops swapped, a weight is loaded into a register and used four
        times. The FLOPs are the same, and the bytes of `W` are a quarter. A batch raises the
        *algorithm's* intensity, but only a kernel that reuses what it loads gets the benefit.""",
    ),
]
