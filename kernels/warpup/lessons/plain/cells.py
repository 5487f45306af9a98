"""The three separate kernels, timed one by one."""

from collections.abc import Callable

from torch import Tensor

from warpup.lessons.plain.experiments import unfused_parts
from warpup.measure.experiments import obtain
from warpup.measure.rates import gigabytes_per_second, tflops
from warpup.measure.recordings import median_ms
from warpup.measure.workload import Workload
from warpup.notebook.html import Output, table
from warpup.notebook.timings import source_of, title_of


def time_parts(*kernels: Callable[..., Tensor]) -> Output:
    """Time `scores`, `weights` and `weighted_sum` one by one, beside what the card can do."""
    named = dict(zip(("scores", "weights", "weighted_sum"), kernels, strict=True))
    result = obtain("unfused", lambda: unfused_parts(named))
    rows = [
        (
            {"copy": "a large copy", "matmul": "a large product"}.get(row["name"], row["name"]),
            f"{median_ms(row):.2f}",
            round(gigabytes_per_second(row)),
            round(tflops(row)) if row["flops"] else "·",
        )
        for row in result.rows
    ]
    title = title_of(result.rows, Workload())
    return table(["kernel", "ms", "GB/s", "TFLOP/s"], rows, f"{title}. {source_of(result)}")
