"""Sixteen threads combine their values, a round at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from warpup.notebook.widgets.base import Widget

VALUES = [3, 1, 7, 0, 4, 1, 6, 3, 2, 5, 9, 2, 8, 0, 4, 6]
THREADS = range(len(VALUES))
LANES = 4  # of a warp, in the picture of a whole block
OPERATIONS: dict[str, Callable[[Sequence[int]], int]] = {"sum": sum, "max": max}

# In a round, each thread combines the values that some threads had before. With none, it is idle.
Round = dict[str, Any]


def _round(code: str, sources: list[list[int]], *, barrier: bool) -> Round:
    return {"code": code, "sources": sources, "barrier": barrier}


def _halve(half: int) -> Round:
    code = f"if (t < {half}) tree[t] = op(tree[t], tree[t + {half}]); __syncthreads();"
    return _round(code, [[t, t + half] if t < half else [] for t in THREADS], barrier=True)


def _shuffle(distance: int) -> Round:
    code = f"value = op(value, __shfl_xor_sync(0xffffffff, value, {distance}));"
    return _round(code, [[t, t ^ distance] for t in THREADS], barrier=False)


METHODS = {
    "tree": [
        *map(_halve, (8, 4, 2, 1)),
        _round("return tree[0];", [[0] for _ in THREADS], barrier=False),
    ],
    "shuffles": [*map(_shuffle, (8, 4, 2, 1))],
    "warps": [
        *map(_shuffle, (2, 1)),
        _round(
            "if (lane == 0) partial[warp] = value; __syncthreads(); value = partial[lane];",
            [[t % LANES * LANES] for t in THREADS],
            barrier=True,
        ),
        *map(_shuffle, (2, 1)),
    ],
}


def _values(rounds: list[Round], combine: Callable[[Sequence[int]], int]) -> list[list[int]]:
    """What each thread has at first, and after each round."""
    rows = [VALUES]
    for sources in (each["sources"] for each in rounds):
        rows.append([combine([rows[-1][u] for u in sources[t] or [t]]) for t in THREADS])
    return rows


class Reduction(Widget):
    def __init__(self, method: str = "tree") -> None:
        if method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}; got {method!r}.")
        methods = {
            name: {
                "rounds": rounds,
                "lanes": LANES if name == "warps" else len(VALUES),
                "values": {op: _values(rounds, combine) for op, combine in OPERATIONS.items()},
            }
            for name, rounds in METHODS.items()
        }
        super().__init__(
            data={"methods": methods},
            settings={"method": method, "op": "sum", "round": 2, "thread": 0},
        )
