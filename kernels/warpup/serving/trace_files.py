"""Reads traces: Mooncake's JSON lines, and the CSV files of Azure, Sarathi and Vidur."""

import csv
import io
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from warpup.hardware.rounding import ceil_div
from warpup.serving import trace_columns as columns
from warpup.serving.traces import Arrival, Trace

MAX_BYTES = 100_000_000
TITLE_LINES = 20  # how far down the header may be
MOONCAKE_BLOCK = 512
# The columns of the arrival, the prompt and the output. Sarathi's are Vidur's without the first.
AZURE = ("TIMESTAMP", "ContextTokens", "GeneratedTokens")
VIDUR = ("arrived_at", "num_prefill_tokens", "num_decode_tokens")
MOONCAKE = ("timestamp", "input_length", "output_length")


def read_trace(path: Path | str) -> Trace:
    """The format is told by the content. A bad row raises ValueError with its line and column."""
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Use a part of it.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
        requests = list(_json_lines(text) if text.lstrip().startswith("{") else _table(text))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Unpack it, or save it as CSV UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if not requests:
        raise ValueError(f"{path} has no requests.")
    return Trace.of(requests)


def _table(text: str) -> Iterator[Arrival]:
    if not text.strip():
        return
    lines = text.split("\n")
    header_line, separator, header, names = _find_header(lines)
    if names == VIDUR and names[0] not in header:
        names = names[1:]
    for name in names:
        if (count := header.count(name.lower())) != 1:
            problem = "appears more than once" if count else "is missing"
            raise ValueError(f"line {header_line}, column {name}: it {problem} in the header.")
    places = [header.index(name.lower()) for name in names]
    cells = {
        line: [row[place].strip() if place < len(row) else "" for place in places]
        for line, row in _rows(lines, header_line, separator, len(header))
    }
    if not cells:
        return
    table = pd.DataFrame.from_dict(cells, orient="index", columns=names)
    prompts, outputs = (columns.counts(table[name], separator) for name in names[-2:])
    if names == AZURE:
        times = columns.dates(table[names[0]])
    else:
        times = (
            columns.seconds(table[names[0]], separator) if names == VIDUR else [0.0] * len(table)
        )
    yield from map(Arrival, times, prompts, outputs)


def _find_header(lines: list[str]) -> tuple[int, str, list[str], tuple[str, ...]]:
    """The line, the separator, the names there in lower case, and the format's own names."""
    for line, text in enumerate(islice(lines, TITLE_LINES), 1):
        for separator in ",;\t":
            header = [name.strip(' "').lower() for name in text.split(separator)]
            for names in (AZURE, VIDUR):
                if names[1].lower() in header or names[2].lower() in header:
                    quoted = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
                    return line, separator, [name.strip().lower() for name in quoted], names
    raise ValueError(
        f"its first {TITLE_LINES} lines have no known header. A trace is a CSV file with the "
        f"columns {', '.join(AZURE)} (Azure) or {', '.join(VIDUR[1:])} (Sarathi; Vidur adds "
        f"{VIDUR[0]}), or has one JSON object a line with {', '.join(MOONCAKE)} (Mooncake)."
    )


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


def _json_lines(text: str) -> Iterator[Arrival]:
    records = {
        line: _record(line, row) for line, row in enumerate(text.split("\n"), 1) if row.strip()
    }
    cells = {line: [str(row.get(key, "")) for key in MOONCAKE] for line, row in records.items()}
    table = pd.DataFrame.from_dict(cells, orient="index", columns=MOONCAKE)
    times = columns.seconds(table["timestamp"], ",", unit=0.001)
    prompts, outputs = (columns.counts(table[name], ",") for name in MOONCAKE[1:])
    names: dict[int | str, int] = {}  # ids may be long hashes, and names are small numbers
    for line, time, prompt, output in zip(records, times, prompts, outputs, strict=True):
        ids, most = records[line].get("hash_ids", []), ceil_div(prompt, MOONCAKE_BLOCK)
        if not isinstance(ids, list) or not all(type(one) in (int, str) for one in ids):
            raise ValueError(f"line {line}, column hash_ids: {ids!r:.40} is not a list of ids.")
        if len(ids) > most:
            raise ValueError(
                f"line {line}, column hash_ids: there are {len(ids):,} ids, and {prompt:,} tokens "
                f"make only {most:,} blocks of {MOONCAKE_BLOCK}."
            )
        parts = (
            (names.setdefault(one, len(names)), min(MOONCAKE_BLOCK, prompt - MOONCAKE_BLOCK * at))
            for at, one in enumerate(ids)
        )
        yield Arrival(time, prompt, output, tuple(parts))


def _record(line: int, text: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {line}, column {error.colno}: {error.msg}. Each line must be one JSON object."
        ) from None
    if not isinstance(record, dict):
        raise ValueError(f"line {line}, column 1: each line must be one JSON object.")
    return {key.lower(): value for key, value in record.items()}
