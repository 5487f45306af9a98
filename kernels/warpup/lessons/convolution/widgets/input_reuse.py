"""Where a convolution finds each input, and what that does to its place on the roofline."""

from typing import Any, NamedTuple

import torch

from warpup.basics import conv1d
from warpup.basics.launching import STEPS, step_kernel
from warpup.hardware.cards import WARP_SIZE
from warpup.hardware.rounding import ceil_div
from warpup.lessons.first_kernels.cases import CASES, COPY, PYTORCH
from warpup.measure import recordings
from warpup.measure.counters import traffic
from warpup.measure.figures import Figure
from warpup.measure.rates import gigabytes_per_second, tflops
from warpup.notebook.widgets.base import Widget
from warpup.runtime.target import simulate

TAPS = CASES["conv1d"].shapes[1][0]
DRAWN = 32  # outputs in the picture
SIMULATED = 16_384  # outputs: enough that the ends hardly count


class Use(NamedTuple):
    output: int
    input: int
    source: str  # "global", "shared", "register", or "spare" for a global load that is never used


def uses(step: str) -> list[Use]:
    """Every input that is fetched or reused for each of the first outputs."""
    taps = [(i, i + k) for i in range(DRAWN) for k in range(TAPS)]
    if step != "registers":
        return [Use(i, j, "shared" if step == "shared" else "global") for i, j in taps]
    (outputs,) = step_kernel("conv1d", step).constants("OUTPUTS")
    needed = outputs + TAPS - 1
    spare = [
        Use(first + outputs - 1, first + j, "spare")
        for first in range(0, DRAWN, outputs)
        for j in range(needed, 4 * ceil_div(needed, 4))
    ]
    # A thread's first output brings in all its inputs, and each later one only its last.
    return spare + [
        Use(i, j, "global" if i % outputs == 0 or j == i + TAPS - 1 else "register")
        for i, j in taps
    ]


def simulated(step: str) -> dict[str, float]:
    """For each output: the numbers loaded from each memory, and the bytes requested."""
    with simulate("sm_80") as profile:
        conv1d(torch.ones(SIMULATED + TAPS - 1), torch.ones(TAPS), step=step)
    counts = {"global": 0.0, "shared": 0.0, "bytes": profile.requested_bytes / SIMULATED}
    for site in profile.sites:
        if site.op == "load":
            counts[site.space] += site.requests * WARP_SIZE * (site.width // 4) / SIMULATED
    return counts


class InputReuse(Widget):
    def __init__(self, step: str = "naive") -> None:
        if step not in STEPS["conv1d"]:
            raise ValueError(f"step must be one of {', '.join(STEPS['conv1d'])}; got {step!r}.")
        timings, counters = recordings.load("basics"), recordings.load("counters")
        timed = timings.by_name(case="conv1d")
        steps: dict[str, Any] = {}
        for row in counters.where(size="full", case="conv1d"):
            name, moved = row["name"], traffic(row)
            counts = simulated(name)
            steps[name] = {
                "uses": uses(name),
                "loads": counts,
                "tflops": tflops(timed[name]),
                "speed": str(Figure(tflops(timed[name]), "TFLOP/s")),
                "intensity": {
                    "requested": 2 * TAPS / counts["bytes"],
                    **{level: CASES["conv1d"].flops / moved[level] for level in ("l2", "dram")},
                },
            }
        data = {
            "taps": TAPS,
            "outputs": DRAWN,
            "steps": steps,
            "bandwidth": gigabytes_per_second(timed[COPY]) / 1000,
            "peak": tflops(timings.by_name(case="matmul")[PYTORCH]),
            "source": timings.provenance(),
        }
        super().__init__(data, {"step": step, "level": "requested", "input": 22})
