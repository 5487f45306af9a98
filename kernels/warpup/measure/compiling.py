"""Compiles many kernels at once."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from tqdm import tqdm

from warpup.measure.recordings import Row


def compile_in_parallel(task: Callable[..., Row], points: Sequence[tuple[Any, ...]]) -> list[Row]:
    """`task(*point)` for each point, on every core. The code also lands in Triton's disk cache."""
    pool = ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("spawn"))
    try:
        rows = pool.map(task, *zip(*points, strict=True))
        return list(tqdm(rows, "compiling", len(points), mininterval=2))
    finally:
        pool.shutdown(cancel_futures=True)
