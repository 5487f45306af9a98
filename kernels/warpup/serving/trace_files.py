"""Reads the traces of Azure, BurstGPT, Mooncake, Sarathi and Vidur, and others by their columns.

What a file leaves open is refused, with the option that settles it.
"""

import io
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from warpup.serving import trace_columns, trace_times
from warpup.serving.trace_tables import TITLE_LINES, Column, columns_of, key_of
from warpup.serving.traces import Arrival, Source, Trace

MAX_BYTES = 100_000_000


class Format(NamedTuple):
    prompt: str
    output: str
    time: str = ""
    unit: str | None = None


FORMATS = {
    "Azure": Format("ContextTokens", "GeneratedTokens", "TIMESTAMP", trace_times.DATE),
    "BurstGPT": Format("Request tokens", "Response tokens", "Timestamp", "s"),
    "Mooncake": Format("input_length", "output_length", "timestamp", "ms"),
    "Sarathi and Vidur": Format("num_prefill_tokens", "num_decode_tokens", "arrived_at", "s"),
}
TIMES, PREFIXES = ("arrived_at", "timestamp"), "hash_ids"  # in any format

# These never decide how a file is read, only that the user must be asked.
_LIKE_TIMES = re.compile(
    r"time|arriv|date|stamp|epoch|offset|elapsed|created|start|submit|second"
    r"|(\b|_)(when|sent|t|ts|at|s|secs?|ms|us|ns)\b",
    re.I,
)
_LIKE_PREFIXES = re.compile(r"hash|prefix|block", re.I)
_LIKE_TOTALS = re.compile(r"((grand |sub)?totals?|sum|average|avg|mean|median):?", re.I)


@dataclass(frozen=True)
class Options:
    """The keywords of `read_trace`. Each is a flag of `warpup replay`: see docs/replay.md."""

    prompt_column: str | None = None
    output_column: str | None = None
    time_column: str | None = None
    prefix_column: str | None = None
    ignore_column: str | Sequence[str] = ()
    time_unit: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    prefix_block: int | None = None
    totals: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        choices: dict[str, Collection[str]] = {
            "time_unit": trace_times.UNITS,
            "date_order": trace_times.ORDERS,
            "decimal": (".", ","),
            "totals": ("skip", "read"),
        }
        for name, known in choices.items():
            if (value := getattr(self, name)) not in (None, *known):
                flag = name.replace("_", "-")
                raise ValueError(f"--{flag} must be one of {_listed(known)}; got {value!r}.")
        if self.prefix_block is not None and self.prefix_block < 1:
            raise ValueError(f"--prefix-block must be at least 1; got {self.prefix_block}.")


def read_trace(path: Path | str, **options: Any) -> Trace:
    """The columns tell the format, and the result's `source` says how each was read. A bad or
    ambiguous value raises ValueError with its line and column. `options` are those of Options."""
    chosen = Options(**options)
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Use a part of it.")
    try:
        # A stray byte is kept as it is: it matters only in a cell that is read, and fails there.
        text = io.TextIOWrapper(io.BytesIO(data), chosen.encoding, "surrogateescape").read()
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"{path} cannot be read with that --encoding: {error}") from None
    if "\0" in text:
        raise ValueError(
            f"{path} is not plain text in this encoding. Unpack it, save it as CSV, or name its "
            "encoding, as in --encoding utf-16."
        )
    try:
        return _trace(text, chosen)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _trace(text: str, options: Options) -> Trace:
    names = [name for known in FORMATS.values() for name in known[:2]]
    names += filter(None, (options.prompt_column, options.output_column))
    columns = columns_of(text, names) if text.strip() else []
    if columns is None:
        raise ValueError(f"its first {TITLE_LINES} lines have no known header. {_known_columns()}")
    if not any(column.cells for column in columns):
        raise ValueError("it has no requests.")
    read, usual_unit = _roles(columns, options)
    unread = [c.name for c in columns if not any(c is one for one in read.values())]
    totals = _totals(columns, read, options)
    read = {role: column.without(totals) for role, column in read.items()}
    counts = [trace_columns.counts(read[role], options.decimal) for role in ("prompt", "output")]
    lengths = dict(zip(read["prompt"].cells, zip(*counts, strict=True), strict=True))
    empty = {at for at, pair in lengths.items() if 0 in pair}  # a request that failed
    if len(empty) == len(lengths):
        raise ValueError("it has no requests with both prompt and output tokens.")
    read = {role: column.without(empty) for role, column in read.items()}
    prompts, outputs = zip(*(lengths[at] for at in read["prompt"].cells), strict=True)

    units = {"prompt": "tokens", "output": "tokens"}
    times = [0.0] * len(prompts)
    parts: list[tuple[tuple[int, int], ...]] = [()] * len(prompts)
    if "time" in read:
        times, units["time"] = trace_times.seconds(
            read["time"], usual_unit, options.time_unit, options.date_order, options.decimal
        )
    if "prefix" in read:
        parts = list(trace_columns.prefixes(read["prefix"], prompts, options.prefix_block))
        units["prefix"] = f"blocks of {options.prefix_block or trace_columns.MOONCAKE_BLOCK} tokens"
    described = {role: {"name": c.name, "unit": units[role]} for role, c in read.items()}
    source = Source(described, unread, empty_rows=len(empty), total_rows=len(totals))
    return replace(Trace.of(map(Arrival, times, prompts, outputs, parts)), source=source)


def _roles(columns: list[Column], options: Options) -> tuple[dict[str, Column], str | None]:
    """The column to read for each role, and the unit that the format gives the time's."""
    ignore = options.ignore_column
    for name in [ignore] if isinstance(ignore, str) else ignore:
        ignored = _named(columns, name)
        columns = [column for column in columns if column is not ignored]
    keys = {key_of(column.name) for column in columns}
    known = _format(keys, options)
    time = next((name for name in (known.time, *TIMES) if name and key_of(name) in keys), None)
    names = {
        "time": options.time_column or time,
        "prompt": options.prompt_column or known.prompt,
        "output": options.output_column or known.output,
        "prefix": options.prefix_column or (PREFIXES if key_of(PREFIXES) in keys else None),
    }
    read = {role: _named(columns, name) for role, name in names.items() if name}
    rest = [column for column in columns if not any(column is one for one in read.values())]
    if len(rest) + len(read) > len(columns):
        raise ValueError("one column is named for two purposes.")
    if "time" not in read:
        _ask_about(rest, _may_be_times, "arrival times", "--time-column")
    if "prefix" not in read:
        _ask_about(rest, _may_be_prefixes, "ids of prefixes", "--prefix-column")
    return read, known.unit if key_of(names["time"] or "") == key_of(known.time) else None


def _format(keys: set[str], options: Options) -> Format:
    """The one that gives the lengths which the user has not named."""
    given = (options.prompt_column, options.output_column)
    found = [f for f in FORMATS.values() if keys & {key_of(f.prompt), key_of(f.output)}]
    if all(given):
        named = [*map(key_of, filter(None, given))]
        return next((f for f in found if [*map(key_of, f[:2])] == named), Format("", ""))
    whole = [f for f in found if keys >= {key_of(f.prompt), key_of(f.output)}] or found
    if len(whole) != 1:
        problem = "the columns of several formats" if whole else "no known columns"
        raise ValueError(f"it has {problem}. {_known_columns()}")
    return whole[0]


def _named(columns: list[Column], name: str) -> Column:
    found = [column for column in columns if key_of(column.name) == key_of(name)]
    if len(found) != 1:
        problem = "appears more than once" if found else "is missing"
        have = _listed([column.name for column in columns])
        raise ValueError(f"column {name}: it {problem}. The columns are {have}.")
    return found[0]


def _may_be_times(column: Column) -> bool:
    cells = [cell for cell in column.cells.values() if cell]
    numeric = any(re.fullmatch(r"[-+\d.,/ eE]+\w{0,2}", cell) for cell in cells)
    return bool(cells) and (
        trace_times.has_clock(cells[0]) or (numeric and bool(_LIKE_TIMES.search(column.name)))
    )


def _may_be_prefixes(column: Column) -> bool:
    ids = key_of(column.name).endswith(("id", "ids"))
    listed = any(cell and (ids or cell.startswith("[")) for cell in column.cells.values())
    return listed and bool(_LIKE_PREFIXES.search(column.name))


def _ask_about(rest: list[Column], test: Callable[[Column], bool], what: str, flag: str) -> None:
    for column in filter(test, rest):
        raise ValueError(
            f"column {column.name!r} may hold {what}, under a name that is not known. "
            f"Give {flag} {column.name!r}, or --ignore-column {column.name!r}."
        )


def _totals(columns: list[Column], read: dict[str, Column], options: Options) -> set[int]:
    """The places of rows that sum up the others, and that the user has asked to skip."""
    if options.totals == "read":
        return set()
    found = {at for c in columns for at, cell in c.cells.items() if _LIKE_TOTALS.fullmatch(cell)}
    if not found:
        *above, last = read["prompt"].cells
        lengths = (trace_columns.counts(read[r], options.decimal) for r in ("prompt", "output"))
        labelled = any(len({cell[:1].isdigit() for cell in c.cells.values()}) > 1 for c in columns)
        # Two requests may well add up to a third, so a short file must show a label too.
        if len(above) >= 3 - labelled and all(0 < sum(n[:-1]) == n[-1] for n in lengths):
            found = {last}
    if found and not options.totals:
        raise ValueError(
            f"{columns[0].place} {min(found)} looks like a row of totals, and not a request. "
            "Give --totals skip, or --totals read."
        )
    return found


def _known_columns() -> str:
    pairs = "; ".join(f"{f.prompt} and {f.output} ({name})" for name, f in FORMATS.items())
    return f"The known lengths are {pairs}. --prompt-column and --output-column name any two."


def _listed(names: Collection[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names)
