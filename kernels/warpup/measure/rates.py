"""Speeds, from the rows of a recording."""

import statistics

from warpup.measure.recordings import Row, median_ms
from warpup.measure.workload import workload_of


def tflops(row: Row) -> float:
    flops: float = row["flops"] if "flops" in row else workload_of(row).flops
    return flops / median_ms(row) / 1e9


def gigabytes_per_second(row: Row) -> float:
    return float(row["bytes"] / median_ms(row) / 1e6)


def against(peer: str, ratios: list[float]) -> str:
    return (
        f"Against {peer}: geometric mean {statistics.geometric_mean(ratios):.2f}, from "
        f"{min(ratios):.2f} to {max(ratios):.2f}"
    )
