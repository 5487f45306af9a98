"""Cuts a trace's text into named columns, from CSV, JSON lines or a JSON array."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

TITLE_LINES = 20  # how far down the header may be
SEPARATORS = ",;\t|"


def key_of(name: str) -> str:
    """What is left of a name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass
class Column:
    name: str
    cells: dict[int, str] = field(default_factory=dict)  # by place; empty where there is none
    place: str = "line"  # or "item", in an array
    separator: str = ","

    def refuse(self, at: int, problem: str) -> NoReturn:
        cell = self.cells[at]
        what = f"{cell!r:.50} {problem}" if cell else "the value is missing"
        raise ValueError(f"{self.place} {at}, column {self.name}: {what}.")

    def refuse_any(self, bad: Callable[[str], object], problem: str) -> None:
        for at, cell in self.cells.items():
            if bad(cell):
                self.refuse(at, problem)

    def without(self, places: Collection[int]) -> "Column":
        if not places:
            return self
        return replace(self, cells={at: c for at, c in self.cells.items() if at not in places})


def columns_of(text: str, names: Collection[str]) -> list[Column] | None:
    """A CSV file's header is the line with most of `names`. None if no line has any."""
    if re.match(r"\s*\[\s*[]{]", text):
        return _objects(enumerate(_json(text, 1), 1), "item")
    lines = text.split("\n")
    if re.match(r"\s*\{", text):
        rows = ((at, _json(line, at)) for at, line in enumerate(lines, 1) if line.strip())
        return _objects(rows, "line")
    with _cells_up_to(len(text)):
        return _table(lines, set(map(key_of, names)))


@contextmanager
def _cells_up_to(length: int) -> Iterator[None]:
    """A cell may hold a whole prompt. The csv module has one limit for the process."""
    before = csv.field_size_limit(max(length, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _table(lines: list[str], keys: set[str]) -> list[Column] | None:
    headers = (
        (at, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for at, line in enumerate(lines[:TITLE_LINES], 1)
        for separator in SEPARATORS
    )
    header_line, separator, header = max(headers, key=lambda h: len(keys & {*map(key_of, h[2])}))
    if keys.isdisjoint(map(key_of, header)):
        return None
    columns = [Column(name.strip(), separator=separator) for name in header]
    for line, row in _rows(lines, header_line, separator, len(header)):
        for index, column in enumerate(columns):
            column.cells[line] = row[index].strip() if index < len(row) else ""
    for number, column in enumerate(columns, 1):
        if not column.name and any(column.cells.values()):
            column.name = f"column {number}"
    return [column for column in columns if column.name]


def _rows(
    lines: list[str], header_line: int, separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(
        lines[header_line:], delimiter=separator, skipinitialspace=True, strict=True
    )
    line = header_line + 1
    try:
        for row in reader:
            if "".join(row[width:]).strip():
                raise ValueError(
                    f"line {line}, column {width + 1}: the header has only {width} columns. "
                    f"Put quotes round a value that contains {separator!r}."
                )
            if "".join(row).strip():
                yield line, row
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}. Check its quotes.") from None


def _json(text: str, line: int) -> Any:
    """An object becomes a tuple of pairs, which keeps a key that appears twice."""
    try:
        return json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {line + error.lineno - 1}, column {error.colno}: {error.msg}. "
            "A trace in JSON has one object a line, or is one array of objects."
        ) from None
    except RecursionError:
        raise ValueError(f"line {line}: the JSON is nested too deeply.") from None


def _objects(records: Iterable[tuple[int, Any]], place: str) -> list[Column]:
    columns: dict[str, Column] = {}
    places = []
    for at, pairs in records:
        if not isinstance(pairs, tuple):
            raise ValueError(f"{place} {at}, column 1: each {place} must be one JSON object.")
        places.append(at)
        for name, value in pairs:
            cells = columns.setdefault(key_of(name), Column(name, place=place)).cells
            cell = "" if value is None else value if isinstance(value, str) else json.dumps(value)
            if cells.setdefault(at, cell.strip()) != cell.strip():
                raise ValueError(f"{place} {at}, column {name}: it appears more than once.")
    return [replace(c, cells={at: c.cells.get(at, "") for at in places}) for c in columns.values()]
