"""Which tiles of one head's scores each program of the backward steps visits, and what it adds."""

from itertools import product
from typing import NamedTuple

from warpup.notebook.widgets.base import Widget

LENGTH, HEAD_SIZE = 512, 64
SIZES = (32, 64, 128)
MASKS = {"none": False, "causal": True}
PRODUCTS = {"dq": 3, "dkdv": 4, "atomic": 5}  # for each tile visited


class Program(NamedTuple):
    """It owns the queries or keys from `first`, and visits the others from `begin` to `end`."""

    first: int
    begin: int
    end: int
    tiles: int


def programs(kernel: str, length: int, m: int, n: int, *, causal: bool) -> list[Program]:
    """One head's programs, with `m` queries and `n` keys to a tile."""
    if kernel == "dq":
        ends = {row: min(row + m, length) if causal else length for row in range(0, length, m)}
        return [Program(row, 0, end, len(range(0, end, n))) for row, end in ends.items()]
    begins = {key: key if causal else 0 for key in range(0, length, n)}
    return [Program(key, at, length, len(range(at, length, m))) for key, at in begins.items()]


def adders(atomic: list[Program], row: int) -> int:
    """How many of the atomic kernel's programs add to this row of dQ."""
    return sum(program.begin <= row < program.end for program in atomic)


def _plan(kernel: str, m: int, n: int, causal: bool) -> dict[str, object]:
    found = programs(kernel, LENGTH, m, n, causal=causal)
    tiles = sum(program.tiles for program in found)
    shared = [adders(found, program.first) for program in found] if kernel == "atomic" else []
    return {
        "programs": [program._asdict() for program in found],
        "products": PRODUCTS[kernel] * tiles,
        "flops": PRODUCTS[kernel] * tiles * 2 * m * n * HEAD_SIZE,
        "adders": shared,  # for each run of n rows
        "additions": sum(shared) * n * HEAD_SIZE,
    }


class BackwardSchedule(Widget):
    def __init__(self) -> None:
        plans = {
            f"{kernel} {mask} {m} {n}": _plan(kernel, m, n, MASKS[mask])
            for kernel, mask, m, n in product(PRODUCTS, MASKS, SIZES, SIZES)
        }
        super().__init__(
            data={
                "length": LENGTH,
                "headSize": HEAD_SIZE,
                "sizes": SIZES,
                "masks": list(MASKS),
                "products": PRODUCTS,
                "plans": plans,
            },
            settings={"kernel": "dq", "mask": "causal", "m": 64, "n": 64, "program": 3},
        )
