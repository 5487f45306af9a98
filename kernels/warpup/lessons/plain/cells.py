"""The three separate kernels, timed one by one."""

from collections.abc import Callable

from torch import Tensor

from warpup.lessons.plain.experiments import unfused_parts
from warpup.lessons.roofline.experiments import rates
from warpup.measure import recordings
from warpup.measure.experiments import obtain
from warpup.measure.figures import Figure, timed
from warpup.measure.workload import Workload
from warpup.notebook.html import Output, table
from warpup.notebook.timings import source_of, title_of

KERNELS = ("scores", "weights", "weighted_sum")


def recorded_limits() -> tuple[float, float]:
    """The FLOPs and the bytes in a second that the roofline chapter recorded."""
    roofs = rates(recordings.load("roofline"))
    return roofs["bfloat16"], roofs["memory"]


def time_parts(*kernels: Callable[..., Tensor]) -> Output:
    """Time `scores`, `weights` and `weighted_sum` one by one, beside what the card can do."""
    result = obtain("unfused", lambda: unfused_parts(dict(zip(KERNELS, kernels, strict=True))))
    found = timed(result.by_name())
    rows: list[list[object]] = [
        [
            name,
            found[name]["ms"],
            found[name]["gbs"],
            "·" if name == "weights" else found[name]["tflops"],
        ]
        for name in KERNELS
    ]
    note = f"{title_of(result.rows, Workload())}. {source_of(result)}"
    if result.path:  # the book quotes one pair of limits for its own card
        flops, moved = recorded_limits()
        rows.append(
            ["the limits", "·", Figure(moved / 1e9, "GB/s"), Figure(flops / 1e12, "TFLOP/s")]
        )
        note += " The limits are from the roofline chapter's recording."
    else:
        rows.append(["the limits", "·", found["copy"]["gbs"], found["matmul"]["tflops"]])
    return table(["kernel", "time", "memory", "arithmetic"], rows, note)
