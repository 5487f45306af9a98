"""The timing cells for decode kernels: they measure on the reader's GPU, or show the recording."""

from collections.abc import Callable

from warpup.lessons.decode import experiments
from warpup.lessons.decode.experiments import CASES, HEAD_SIZE, HEADS, KV_HEADS, SPLITS, Kernel
from warpup.lessons.decode.tables import OURS, SDPA, grid_summary, grid_table
from warpup.measure import recordings
from warpup.measure.experiments import obtain
from warpup.measure.figures import Figure
from warpup.measure.rates import gigabytes_per_second
from warpup.measure.recordings import Row, median_ms
from warpup.notebook.html import Bar, Output, bars, table
from warpup.notebook.timings import source_of

SIZES = f"{HEADS} query and {KV_HEADS} KV heads of {HEAD_SIZE}"


def speed_bars(part: str, measure: Callable[[], list[Row]], labels: dict[str, str]) -> Output:
    """A bar for each name in `labels`. The last is the peer."""
    result = obtain("decode-steps", measure)
    rows = {row["name"]: row for row in result.where(part=part)}
    entries = []
    for name, label in labels.items():
        if "ms" not in (row := rows.get(name, {})):
            entries.append(Bar(label, 0, row.get("skipped", "not recorded")))
            continue
        speed = gigabytes_per_second(row)
        value = f"{Figure(speed, 'GB/s')} · {Figure(1000 * median_ms(row), 'µs')}"
        entries.append(Bar(label, speed, value, ours=name != list(labels)[-1]))
    first = next(iter(rows.values()))
    title = f"B = {first['batch']}, N = {first['length']:,}, {SIZES}, {first['dtype']}"
    return bars(title, entries, source_of(result))


def timings(*kernels: Kernel, case: str) -> Output:
    """`case` is "many", for 64 sequences of 4,096 tokens, or "one", for one of 32,768."""
    if case not in CASES:
        raise ValueError(f"case must be one of {', '.join(CASES)}; got {case!r}.")
    names = [*(kernel.__name__ for kernel in kernels), SDPA]
    return speed_bars(case, lambda: experiments.steps(list(kernels), case), {n: n for n in names})


def splits(split: Kernel) -> Output:
    labels = {str(count): f"splits = {count}" for count in SPLITS}
    return speed_bars("splits", lambda: experiments.splits(split), labels | {SDPA: SDPA})


def grid() -> Output:
    """The recording of `warpup bench decode`. Only one peer has a column, to fit a phone."""
    result = recordings.load("decode")
    frame = grid_table(result).rename(columns={OURS: "ours"})
    frame = frame[["batch x length", "ours", SDPA, f"vs {SDPA}"]]
    notes = ["In GB/s.", *grid_summary(result), result.provenance()]
    return table(list(frame.columns), frame.itertuples(index=False), " ".join(notes))
