"""The chapters' timing cells: they measure on the reader's GPU, or else show the recording."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial

from torch import Tensor

from warpup.attention.tiles import Tiles
from warpup.measure import backward_runs, benchmarks, by_hand_runs, experiments, recordings, reports
from warpup.measure.contenders import BACKENDS, Attention, compete, peers, workload_of
from warpup.measure.recordings import Recording, Row, median_ms
from warpup.measure.workload import Workload
from warpup.notebook.html import Bar, Output, bars, table
from warpup.runtime.cuda_kernel import CudaKernel

LADDER = {
    "plain": "PyTorch, as the formula reads",
    "unfused": "Three Triton kernels",
    "fused": "One kernel: online softmax",
    "skipping": "Skip the masked tiles",
    "diagonal": "Mask only the diagonal",
    "base2": "Exponentials in base 2",
    "ordered": "Longest programs first",
    "tuned": "Larger tiles",
    "triton_attention": "The finished Triton kernel",
    "wide": "CUDA C++, with the A100's instructions",
    "tma": "Hopper's copy engine",
    "wgmma": "Hopper's matrix instruction",
    "specialized": "A producer and two consumers",
    "overlapped": "Softmax under the products",
    "scheduled": "Blocks that stay on their SMs",
    "flash_attention": "flash_attention: rarely a new maximum",
}


def obtain(name: str, measure: Callable[[], list[Row]]) -> Recording:
    return experiments.run(name, measure) if experiments.has_gpu() else recordings.load(name)


def source_of(recording: Recording) -> str:
    whose = (
        " These are the book's kernels: timing an edit needs a GPU that runs it."
        if recording.path
        else ""
    )
    return recording.provenance() + whose


def _bar(name: str, row: Row | None) -> Bar:
    if row is None or "ms" not in row:
        return Bar(name, 0, row["skipped"] if row else "not recorded")
    speed = reports.tflops(row)
    value = f"{speed:.{int(speed < 10)}f} TFLOP/s · {median_ms(row):.2f} ms"
    return Bar(name, speed, value, ours=name not in BACKENDS)


def _title(rows: list[Row], shape: Workload | None) -> str:
    return f"{workload_of(rows[0])}, {rows[0]['dtype']}" if rows else str(shape)


def _rows(recording: Recording, shape: Workload) -> list[Row]:
    return recording.where(**asdict(shape)) if recording.path else recording.rows


def timings(*functions: Attention, pytorch: bool = False, **workload: int) -> Output:
    """Time attention functions in turns. `workload` changes fields of the default Workload, and
    `pytorch` adds the fused kernels of scaled_dot_product_attention."""
    shape = Workload(**workload)  # type: ignore[arg-type]
    named = {function.__name__: function for function in functions}
    if len(named) < len(functions):
        raise ValueError("timings tells functions apart by their names, and two have the same one.")
    result = obtain("steps", lambda: compete(named | (peers() if pytorch else {}), shape.fitted()))
    return _compared(result, shape, list(named), pytorch)


def _compared(result: Recording, shape: Workload, names: list[str], pytorch: bool) -> Output:
    rows = _rows(result, shape)
    others = [row["name"] for row in rows if pytorch and row["name"] in BACKENDS]
    return compared(result, rows, [*names, *others], shape)


def compared(
    result: Recording, rows: list[Row], names: list[str], shape: Workload | None = None
) -> Output:
    named = {row["name"]: row for row in rows}
    entries = [_bar(name, named.get(name)) for name in names]
    return bars(_title(rows, shape), entries, source_of(result))


def cuda_timings(*kernels: CudaKernel, pytorch: bool = False) -> Output:
    """The same for kernels that `by_hand` launches, on the causal workload."""
    result = obtain("by-hand-steps", lambda: by_hand_runs.steps(kernels))
    names = [by_hand_runs.name_of(kernel) for kernel in kernels]
    return _compared(result, by_hand_runs.WORKLOAD, names, pytorch)


def backward_timings(*kernels: Callable[..., Tensor], whole: bool = False) -> Output:
    """The same for backward steps. `whole` adds `flash_attention`'s pass and PyTorch's."""
    named = {kernel.__name__: kernel for kernel in kernels}
    result = obtain("backward-steps", lambda: backward_runs.race(backward_runs.WORKLOAD, named))
    names = [*named, "flash_attention"] if whole else list(named)
    return _compared(result, backward_runs.WORKLOAD, names, whole)


def sweep(attention: Attention, candidates: Sequence[Tiles], **workload: int) -> Output:
    """Time one step with each of several tile settings."""
    shape = Workload(**workload)  # type: ignore[arg-type]
    functions = {str(tiles): partial(attention, tiles=tiles) for tiles in candidates}
    result = obtain("tiles", lambda: compete(functions, shape.fitted()))
    found = _rows(result, shape)
    rows = {
        str(Tiles(r["m"], r["n"], r["warps"], r["stages"])) if "m" in r else r["name"]: r
        for r in found
        if result.path is None or r["name"] == attention.__name__
    }
    return bars(_title(found, shape), [_bar(n, rows.get(n)) for n in functions], source_of(result))


def time_parts(*kernels: Callable[..., Tensor]) -> Output:
    """Time `scores`, `weights` and `mix` one by one, beside what the card can do."""
    named = dict(zip(("scores", "weights", "mix"), kernels, strict=True))
    result = obtain("unfused", lambda: benchmarks.unfused_parts(named))
    rows = [
        (
            {"copy": "a large copy", "matmul": "a large product"}.get(row["name"], row["name"]),
            f"{median_ms(row):.2f}",
            round(reports.gigabytes_per_second(row)),
            round(reports.tflops(row)) if row["flops"] else "·",
        )
        for row in result.rows
    ]
    title = _title(result.rows, Workload())
    return table(["kernel", "ms", "GB/s", "TFLOP/s"], rows, f"{title}. {source_of(result)}")


def ladder() -> Output:
    """Every step of the book, from its recording."""
    result, shape = recordings.load("steps"), benchmarks.STEP_WORKLOADS["causal"]
    rows = _rows(result, shape)
    entries = [_bar(LADDER.get(row["name"]) or row["name"], row) for row in rows]
    return bars(_title(rows, shape), entries, result.provenance())


def grid(name: str = "attention") -> Output:
    """The recording of `warpup bench NAME`. The ratios come before the peers' own speeds, which a
    phone shows only when the table is scrolled."""
    result = recordings.load(name)
    frame = reports.grid_table(result).rename(columns={reports.ours(result): "ours"})
    columns = list(frame.columns)
    first = columns[: columns.index("ours") + 1] + [c for c in columns if c.startswith("vs ")]
    frame = frame[list(dict.fromkeys(first + columns))]
    notes = [
        f"In TFLOP/s; ours is {reports.ours(result)}.",
        *reports.grid_summary(result),
        result.provenance(),
    ]
    return table(list(frame.columns), frame.itertuples(index=False), " ".join(notes))
