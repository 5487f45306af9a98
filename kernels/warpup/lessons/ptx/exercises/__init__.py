"""The exercises of "PTX and SASS"."""

import re
from pathlib import Path
from typing import Any

import torch

from warpup.basics.launching import step_kernel
from warpup.notebook.exercises.kinds import Coding, Prediction, Wrong
from warpup.notebook.exercises.trial import Trial
from warpup.runtime.compiled import listings
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import CudaKernel

HERE = Path(__file__).parent


def _forbid(kernel: CudaKernel, trial: Trial, instructions: str, meaning: str) -> None:
    for text, line in listings(compile(kernel, arch="sm_80"))["SASS"]:
        where = f"line {line.number}: {line.text.strip()}" if line.number else "a library function"
        trial.require(
            not re.search(instructions, text),
            f"The values are right, but the SASS {meaning}.\n  {text.strip()} comes from {where}",
        )


def _run_gelu(kernel: Any, trial: Trial, n: int) -> None:
    x = trial.input("x", 2 * torch.randn(n))
    y = trial.output(n)
    kernel[(n + 255) // 256, 256](x, y, n)
    trial.expect("y", y, torch.nn.functional.gelu(x.double(), approximate="tanh"))
    _forbid(kernel, trial, r"\b(DADD|DMUL|DFMA|DSETP|F64)\b", "still works in float64")


def _run_counts(kernel: Any, trial: Trial, rows: int) -> None:
    labels = trial.input("labels", torch.randint(8, (rows, 32), dtype=torch.int32))
    counts = trial.output(8, 32, dtype=torch.int32)
    kernel[1, 32](labels, counts, rows)
    trial.expect("counts", counts, torch.stack([(labels == j).sum(0) for j in range(8)]))
    _forbid(kernel, trial, r"\b(LDL|STL)\b", "uses local memory")
    _forbid(kernel, trial, r"\b(LDS|STS|ATOMS)\b", "uses shared memory")
    trial.reads_once(labels)


def _shared_loads() -> int:
    tiled = step_kernel("matmul", "tiled")
    smaller = CudaKernel(re.sub(r"TILE = \d+;", "TILE = 16;", tiled.source), tiled.name)
    return len(re.findall(r"\bLDS\b", compile(smaller, arch="sm_80").sass))


EXERCISES = [
    Coding(
        name="single-precision-gelu",
        title="Find the doubles",
        file=HERE / "gelu.cu",
        function="gelu",
        run=_run_gelu,
        cases=[{"n": 1000}, {"n": 17}],
        wrong=[
            Wrong({"0.044715f": "0.044715"}, says="float64"),
            Wrong({"v * v * v": "v * v"}, says="It should be"),
        ],
        hints=[
            "Run `warpup.compile(gelu)` in a cell, and look for names that start with `D`.",
            "One `double` makes a `double` of everything that it is added to or multiplied by.",
        ],
        explanation="""Every constant with a decimal point needs its `f`. The integer 1 does not,
        since an integer beside a `float` becomes a `float`. Nor need `tanh` become `tanhf`, as C++
        chooses the version that fits the argument, but the `f` says what you mean.""",
    ),
    Coding(
        name="counts-in-registers",
        title="An index that depends on the data",
        file=HERE / "count_labels.cu",
        function="count_labels",
        run=_run_counts,
        cases=[{"rows": 37}, {"rows": 1}],
        wrong=[
            Wrong({"#pragma unroll": "#pragma unroll 1"}, says="local memory"),
            Wrong({"+= label == j": "= label == j"}, says="It should be"),
        ],
        hints=[
            "No unrolling can tell the compiler what `label` will be. It must not be an index.",
            "Visit all eight counters, and add 1 or 0 to each.",
        ],
        explanation="""After unrolling, every index is a constant, so the array is eight registers.
        Each label now costs eight comparisons, but no access to memory and no branch. That is a
        good trade for eight counters. For 256 it would not be, and they would belong in shared
        memory, which does have addresses.""",
    ),
    Prediction(
        name="merged-loads-of-16",
        title="Predict the merge",
        compute=_shared_loads,
        unit="instructions",
        hints=["The PTX has 16 loads from each tile. Which of one thread's loads are neighbours?"],
        explanation="""The 16 floats from a row of `a_tile` merge into 4 `LDS.128`. The 16 from a
        column of `b_tile` are 64 bytes apart, and take one `LDS` each.""",
    ),
]
