"""Turns a column of text into numbers or prefixes, in the spellings that spreadsheets save."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence

from warpup.hardware.rounding import ceil_div
from warpup.serving.trace_tables import Column

MAX_TOKENS = 10**12
MOONCAKE_BLOCK = 512
_GROUPS = {".": "[, '\u2019\u00a0\u202f]", ",": "[. '\u2019\u00a0\u202f]"}  # by the decimal mark
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?[0-9])(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?"
    )
    for mark, group in _GROUPS.items()
}
_AMBIGUOUS = (
    "is ambiguous: its mark may part thousands or decimals. "
    "Name the decimal mark, with --decimal . or --decimal ,"
)


def _number(cell: str, mark: str) -> float:
    if not _SPELLINGS[mark].fullmatch(cell):
        return math.nan
    return float(re.sub(_GROUPS[mark], "", cell).replace(mark, "."))


def numbers(
    column: Column,
    decimal: str | None,
    valid: Callable[[float], bool] = math.isfinite,
    problem: str = "is not a number",
) -> list[float]:
    """One convention must fit the whole column: 1,024.5 or else 1.024,5. If both do, they must
    agree. Where commas part the cells and no cell has one, the point is the decimal mark."""
    cells = set(column.cells.values())
    plain = column.separator == "," and not any("," in cell for cell in cells)
    readings = [
        {cell: value for cell in cells if valid(value := _number(cell, mark))}
        for mark in decimal or ("." if plain else ".,")
    ]
    best = max(readings, key=len)
    column.refuse_any(lambda cell: cell not in best, problem)
    for other in readings:
        if len(other) == len(best) and other != best:
            column.refuse(
                next(a for a, c in column.cells.items() if other[c] != best[c]), _AMBIGUOUS
            )
    return [best[cell] for cell in column.cells.values()]


def counts(column: Column, decimal: str | None) -> list[int]:
    if column.separator == "," and not decimal:  # nobody writes a count with three decimals
        column.refuse_any(re.compile(r"[1-9]\d{0,2}(\.\d{3})+").fullmatch, _AMBIGUOUS)
    problem = f"is not a whole number of tokens from 0 to {MAX_TOKENS:,}"
    values = numbers(column, decimal, lambda n: 0 <= n <= MAX_TOKENS and n % 1 == 0, problem)
    return list(map(int, values))


def prefixes(
    column: Column, prompts: Sequence[int], block: int | None
) -> Iterator[tuple[tuple[int, int], ...]]:
    """Each request's `Arrival.parts`. Unless `block` is given, the ids must cover the whole prompt
    in Mooncake's blocks, since fewer ids may as well mean larger blocks."""
    size = block or MOONCAKE_BLOCK
    names: dict[str, int] = {}  # ids may be long hashes, and names are small numbers
    for at, prompt in zip(column.cells, prompts, strict=True):
        ids, blocks = _ids(column, at), ceil_div(prompt, size)
        if len(ids) > blocks or (block is None and 0 < len(ids) < blocks):
            raise ValueError(
                f"{column.place} {at}, column {column.name}: there are {len(ids):,} ids, and "
                f"{prompt:,} tokens make {blocks:,} blocks of {size:,}. Say how many tokens an id "
                "names, with --prefix-block."
            )
        yield tuple(
            (names.setdefault(str(one), len(names)), min(size, prompt - size * index))
            for index, one in enumerate(ids)
        )


def _whole(text: str) -> int:
    """An id saved as 7.0. One too long for a float has lost digits, and has an exponent."""
    return int(text.removesuffix(".0"))


def _ids(column: Column, at: int) -> list[int | str]:
    try:
        ids = json.loads(column.cells[at] or "[]", parse_float=_whole)
    except (ValueError, RecursionError):
        ids = None
    if not isinstance(ids, list) or not all(type(one) in (int, str) for one in ids):
        column.refuse(at, 'is not a list of ids, such as [1, 2] or ["a", "b"]')
    return ids
