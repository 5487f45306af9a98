"""The roofline chapter's cells: they measure on the reader's GPU, or else show the recording."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import product

import torch
from torch import Tensor

from warpup.lessons.roofline import experiments as runs
from warpup.lessons.roofline.experiments import Case
from warpup.measure.experiments import obtain
from warpup.measure.recordings import Recording, Row
from warpup.measure.roofline_result import Roofline
from warpup.notebook.html import Bar, Output, bars, table
from warpup.notebook.roofline_display import NOTHING, digits, roofline_output, scaled


def _obtain(measure: Callable[[torch.device, torch.dtype], list[Row]]) -> Recording:
    return obtain("roofline", lambda: runs.roof_rows(*runs.this_gpu()) + measure(*runs.this_gpu()))


def _results(cases: Sequence[Case]) -> tuple[list[Roofline | str], str]:
    """For each case its result, or why there is none; and where the results come from."""
    recording = _obtain(lambda device, dtype: runs.case_rows(cases, device, dtype))

    def result(case: Case) -> Roofline | str:
        rows = recording.where(**asdict(case))
        if rows and "name" in rows[0]:
            return runs.replay(recording, **asdict(case))
        return str(rows[0]["skipped"]) if rows else "not recorded; timing it needs a GPU"

    return [result(case) for case in cases], recording.provenance()


def gpu_roofs() -> Output:
    recording = _obtain(lambda device, dtype: [])
    peaks = runs.rates(recording)
    bandwidth = peaks.pop("memory")
    rows = [
        (dtype, round(bandwidth / 1e9), digits(peak / 1e12), digits(peak / bandwidth))
        for dtype, peak in peaks.items()
    ]
    heading = ["type", "GB/s", "TFLOP/s", "FLOPs in the time of one byte"]
    return table(heading, rows, recording.provenance())


def prompt_times(model: str, lengths: Sequence[int]) -> Output:
    """The time that one layer takes over prompts of several lengths."""
    results, source = _results([Case(model, "prefill", 1, length) for length in lengths])
    entries = [
        Bar(f"{n:,} tokens", *((0, r) if isinstance(r, str) else (r.ms, f"{r.ms:.2f} ms")))
        for n, r in zip(lengths, results, strict=True)
    ]
    return bars(f"One layer of {model}", entries, source)


def layer(model: str, phase: str, *, batch: int, length: int) -> Output:
    """`warpup.roofline` on one layer of a GPT, on a GPU."""
    (result,), source = _results([Case(model, phase, batch, length)])
    if isinstance(result, str):
        return table([f"{model}, {phase}"], [[result]], source)
    return roofline_output(result, source)


def sweep(model: str, phase: str, *, batch: Sequence[int], length: Sequence[int]) -> Output:
    """The linear layers and the attention of one layer, at each batch size and length."""
    cases = [Case(model, phase, *shape) for shape in product(batch, length)]
    results, source = _results(cases)

    def part(result: Roofline) -> list[str]:
        amounts = (result.flops / result.bytes, 1e3 * result.ms)
        return [*map(digits, amounts), f"{runs.floor_ms(result) / result.ms:.0%}"]

    def row(case: Case, result: Roofline | str) -> list[str]:
        shape = f"{case.batch:,} × {case.length:,}".replace(" ", "\N{NO-BREAK SPACE}")
        if isinstance(result, str):
            return [f"{shape}: {result}", *[NOTHING] * 7]
        tokens = case.batch * (case.length if phase == "prefill" else 1)
        parts = (runs.only(result, name) for name in ("linear", "attention"))
        return [shape, *(cell for p in parts for cell in part(p)), digits(1e3 * result.ms / tokens)]

    heading = [
        "B × N",
        "linear: intensity",
        "µs",
        "of roof",
        "attention: intensity",
        "µs",
        "of roof",
    ]
    rows = [row(*pair) for pair in zip(cases, results, strict=True)]
    return table([*heading, "layer: µs a token"], rows, f"One layer of {model}, {phase}. {source}")


def versions(*functions: Callable[[Tensor], Tensor]) -> Output:
    """Elementwise functions of one large tensor, each counted and timed as a whole."""
    if len({function.__name__ for function in functions}) < len(functions):
        raise ValueError("versions tells functions apart by name, and two have the same one.")
    recording = _obtain(lambda device, dtype: runs.gelu_rows(functions, device, dtype))

    def row(name: str) -> list[object]:
        if not recording.where(function=name):
            return [f"{name}: not recorded; timing it needs a GPU", *[NOTHING] * 6]
        r = runs.replay(recording, function=name)
        counts = (sum(op.calls for op in r.operators), scaled(r.flops), scaled(r.bytes))
        return [name, *counts, *map(digits, (r.flops / r.bytes, 1e3 * r.ms, r.bytes / r.ms / 1e6))]

    whose = " These are the book's functions: timing an edit needs a GPU." * bool(recording.path)
    return table(
        ["function", "kernels", "FLOPs", "bytes", "intensity", "µs", "GB/s"],
        [row(function.__name__) for function in functions],
        "{:,} × {:,} numbers of 16 bits. ".format(*runs.GELU_SHAPE)
        + recording.provenance()
        + whose,
    )
