"""Turns a column of numbers or dates into seconds from the earliest, and says how it read them."""

import re
import statistics
from contextlib import suppress
from datetime import datetime

from warpup.serving.trace_columns import numbers
from warpup.serving.trace_tables import Column

MAX_SECONDS = 366 * 24 * 3600  # from the first request to the last
UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": 86_400.0}
DATE = "date"  # in place of a unit, for a format whose times are dates
ORDERS = {"ymd": "year-first", "dmy": "day-first", "mdy": "month-first"}
UNIX_SECONDS = (1e9, 4e9)  # the years 2001 to 2096

_EXPORT_AGAIN = "Use the original file, or save the column as yyyy-mm-dd hh:mm:ss.000"
_NOT_A_DATE = "is not a date with a time"
_MOMENT = re.compile(
    r"(?P<day>.*?)T?(?<!\d)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d))?(?:[.,](?P<fraction>\d+))?(?:\s*(?P<half>[AP])\.?M\b\.?)?"
    r"\s*(?P<zone>[A-Z]{1,5})?\s*(?:(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?"
    r"(?: [A-Z]{3,5})?(?P<year> \d{4})?",
    re.I,
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.I)


def has_clock(cell: str) -> bool:
    return len(cell) < 64 and bool(_MOMENT.fullmatch(cell))


def seconds(
    column: Column, usual: str | None, unit: str | None, order: str | None, decimal: str | None
) -> tuple[list[float], str]:
    """`usual` is the unit that the file's format gives this column, and the rest are the user's."""
    if 2 * sum(":" in cell for cell in column.cells.values()) >= len(column.cells):
        times, how = _dates(column, order)
    else:
        column.refuse_any(re.compile(r"\d+([-/])\w+\1\d+").fullmatch, _NOT_A_DATE)
        values = numbers(column, decimal)
        first = min(values)
        how = unit or _unit(column, values, usual)
        if first * UNITS[how] >= UNIX_SECONDS[0]:
            rounded = re.compile(r"\d([.,]\d{1,5})?E\+\d+").fullmatch  # as spreadsheets show it
            column.refuse_any(rounded, "has lost its last digits. Use the original file")
        times = [(value - first) * UNITS[how] for value in values]
    if max(times) > MAX_SECONDS:
        middle = statistics.median(times)
        _, at = max(zip((abs(time - middle) for time in times), column.cells, strict=True))
        hint = f", if read in {how}. --time-unit names another unit" if how in UNITS else ""
        column.refuse(at, f"is over a year from other requests{hint}")
    return times, how


def _unit(column: Column, values: list[float], usual: str | None) -> str:
    """The format's own, unless the numbers themselves cast doubt on it."""
    (low, high), first, at = UNIX_SECONDS, min(values), min(column.cells)
    unix = next((u for u in ("s", "ms", "us", "ns") if low <= first * UNITS[u] <= high), None)
    ask = f"Give --time-unit, one of {', '.join(UNITS)}"
    if usual == DATE:
        return unix or column.refuse(
            at, f"is a bare number, which may count days or seconds. {ask}"
        )
    if usual is None:
        column.refuse(at, f"has no known unit. {ask}")
    if unix not in (None, usual):
        problem = f"looks like a Unix time in {unix}, and this format counts in {usual}"
        column.refuse(at, f"{problem}. Give --time-unit {unix} or --time-unit {usual}")
    for at, value in zip(column.cells, values, strict=True):
        if usual == "ms" and unix is None and value % 1:
            problem = "may be in seconds, as this format counts in whole ms"
            column.refuse(at, f"{problem}. Give --time-unit s or --time-unit ms")
    return usual


def _dates(column: Column, order: str | None) -> tuple[list[float], str]:
    moments = {at: _moment(column, at) for at in column.cells}
    days, clocks, zones = zip(*moments.values(), strict=True)
    for at, zone in zip(moments, zones, strict=True):
        if zone != zones[0]:  # one zone throughout cancels out, whichever it is
            column.refuse(at, "is in another time zone than the first. Write offsets, as in -08:00")
    firsts = dict(reversed([*zip(days, moments, strict=True)]))
    numbered, orders = _day_numbers(column, firsts, order)
    ticks = [numbered[day] * 86_400 * 10**9 + ns for day, ns in zip(days, clocks, strict=True)]
    if all(tick % (60 * 10**9) == 0 for tick in ticks) and 1 < len({*ticks}) <= len(ticks) / 10:
        column.refuse(min(moments), f"and all below have lost their seconds. {_EXPORT_AGAIN}")
    first = min(ticks)
    how = f"dates, {ORDERS[orders[0]]}" if len(orders) == 1 else "dates"
    since = (divmod(tick - first, 10**9) for tick in ticks)
    return [whole + ns / 1e9 for whole, ns in since], how


def _moment(column: Column, at: int) -> tuple[str, int, str]:
    """The day as written; nanoseconds into it; and the zone, which is UTC if there is an offset."""
    found = _MOMENT.fullmatch(column.cells[at]) or column.refuse(at, _NOT_A_DATE)
    if not found["second"]:
        lost = "its seconds" if found["day"] else "its date, and its hour or its seconds"
        column.refuse(at, f"has lost {lost}. {_EXPORT_AGAIN}")
    if not found["day"]:
        column.refuse(at, f"has lost its date. {_EXPORT_AGAIN}")
    hour, zone = int(found["hour"]), (found["zone"] or "").upper()
    if hour > (12 if found["half"] else 23):
        column.refuse(at, _NOT_A_DATE)
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].upper() == "P")
    minutes = 60 * hour + int(found["minute"])
    if found["sign"]:
        minutes -= int(f"{found['sign']}1") * (
            60 * int(found["hours"]) + int(found["minutes"] or 0)
        )
    fraction = int((found["fraction"] or "").ljust(9, "0")[:9])
    return (
        found["day"] + (found["year"] or ""),
        (60 * minutes + int(found["second"])) * 10**9 + fraction,
        "UTC" if found["sign"] or zone in ("Z", "GMT") else zone,
    )


def _day_numbers(
    column: Column, places: dict[str, int], order: str | None
) -> tuple[dict[str, int], list[str]]:
    """Each day's distance from the earliest, and the orders that fit. All that fit must agree."""
    fitting = [order] if order else list(ORDERS)
    for day, at in sorted(places.items(), key=lambda pair: pair[1]):
        own = [one for one in ORDERS if _day_number(day, one)]
        if not own:
            column.refuse(at, _NOT_A_DATE)
        if not {*own} & {*fitting}:
            column.refuse(at, f"is {_either(own)}, and the column is {_either(fitting)}")
        fitting = [one for one in fitting if one in own]
    readings = []
    for one in fitting:
        numbered = {day: _day_number(day, one) for day in places}
        readings.append({day: n - min(numbered.values()) for day, n in numbered.items()})
    if any(reading != readings[0] for reading in readings):
        flags = " or ".join(f"--date-order {one}" for one in fitting)
        column.refuse(min(places.values()), f"may be {_either(fitting)}. Give {flags}")
    return readings[0], fitting


def _either(orders: list[str]) -> str:
    return " or ".join(ORDERS[order] for order in orders)


def _day_number(day: str, order: str) -> int:
    """0 if it is no date in that order. A year of four digits in front is always year-first."""
    fields = re.findall(r"\d+|[^\W\d]+", _WEEKDAY.sub("", day))
    if fields and re.fullmatch(r"\d{4}", fields[0]):
        order = "ymd"
    for year in ("%Y", "%y"):
        for month in ("%m", "%b", "%B"):
            pattern = " ".join({"y": year, "m": month, "d": "%d"}[letter] for letter in order)
            with suppress(ValueError):
                return datetime.strptime(" ".join(fields), pattern).toordinal()
    return 0
