"""The timing cells for decode kernels: they measure on the reader's GPU, or show the recording."""

from collections.abc import Callable

from warpup.measure import decode_reports, decode_runs, recordings
from warpup.measure.decode_runs import SDPA, Kernel
from warpup.measure.recordings import Row, median_ms
from warpup.measure.reports import gigabytes_per_second
from warpup.notebook.html import Bar, Output, bars, table
from warpup.notebook.timings import obtain, source_of

HEADS = f"{decode_runs.HEADS} query and {decode_runs.KV_HEADS} KV heads of {decode_runs.HEAD_SIZE}"


def _show(part: str, measure: Callable[[], list[Row]], labels: dict[str, str]) -> Output:
    """A bar for each name in `labels`. The last is the peer."""
    result = obtain("decode-steps", measure)
    rows = {row["name"]: row for row in result.where(part=part)}
    entries = []
    for name, label in labels.items():
        if "ms" not in (row := rows.get(name, {})):
            entries.append(Bar(label, 0, row.get("skipped", "not recorded")))
            continue
        speed = gigabytes_per_second(row)
        value = f"{speed:,.0f} GB/s · {1000 * median_ms(row):,.0f} µs"
        entries.append(Bar(label, speed, value, ours=name != list(labels)[-1]))
    first = next(iter(rows.values()))
    title = f"B = {first['batch']}, N = {first['length']:,}, {HEADS}, {first['dtype']}"
    return bars(title, entries, source_of(result))


def timings(*kernels: Kernel, case: str) -> Output:
    """`case` is "many", for 64 sequences of 4,096 tokens, or "one", for one of 32,768."""
    if case not in decode_runs.CASES:
        raise ValueError(f"case must be one of {', '.join(decode_runs.CASES)}; got {case!r}.")
    names = [*(kernel.__name__ for kernel in kernels), SDPA]
    return _show(case, lambda: decode_runs.steps(list(kernels), case), {n: n for n in names})


def splits(split: Kernel) -> Output:
    labels = {str(count): f"splits = {count}" for count in decode_runs.SPLITS}
    return _show("splits", lambda: decode_runs.splits(split), labels | {SDPA: SDPA})


def block_sizes(paged: Kernel) -> Output:
    """Beside the step `split`. At the same number of stages Triton gives that one two buffers for
    keys and values, and `paged` one, so more of `paged`'s programs fit on an SM at once."""
    labels = {str(size): f"blocks of {size}" for size in decode_runs.BLOCK_SIZES}
    labels["contiguous"] = "contiguous"
    return _show("blocks", lambda: decode_runs.block_sizes(paged), labels)


def grid() -> Output:
    """The recording of `warpup bench decode`. Only one peer has a column, to fit a phone."""
    result = recordings.load("decode")
    frame = decode_reports.grid_table(result).rename(columns={decode_runs.OURS: "ours"})
    frame = frame[["batch x length", "ours", SDPA, f"vs {SDPA}"]]
    notes = ["In GB/s.", *decode_reports.grid_summary(result), result.provenance()]
    return table(list(frame.columns), frame.itertuples(index=False), " ".join(notes))
