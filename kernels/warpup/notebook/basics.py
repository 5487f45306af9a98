"""The cells of Part I that check a step, time it, and show what the hardware counted."""

from collections.abc import Collection, Sequence

import torch

from warpup.attention.reference import assert_close
from warpup.basics.launching import Step, step_name
from warpup.measure import basics_reports, counters, recordings, reports
from warpup.measure.basics_benchmarks import CASES, COPY, PYTORCH, TORCH, time_case
from warpup.measure.basics_reports import byte_text, sizes
from warpup.notebook.html import Bar, Output, bars, table
from warpup.notebook.timings import obtain, source_of
from warpup.runtime.target import default_device


def _known(name: str, names: Collection[str]) -> None:
    if name not in names:
        raise ValueError(f"Choose from {', '.join(names)}; got {name!r}.")


def check(family: str, step: Step) -> str:
    """Raise unless the step is right, to within rounding, on random inputs of a ragged size."""
    _known(family, counters.SMALL)
    case, device = counters.SMALL[family], default_device()
    inputs = case.inputs("cpu")
    exact, plain = TORCH[family](*[x.double() for x in inputs]), TORCH[family](*inputs)
    # Freed just before the result is allocated, so that an element left unwritten is likely NaN,
    # and not the right answer from the last check.
    on_device = [x.to(device) for x in inputs]
    torch.full_like(plain, torch.nan, device=device)
    error, allowed = assert_close(case.step(step)(*on_device).cpu(), exact, plain)
    return (
        f"Right for {sizes({'shapes': case.shapes})}: the largest error against float64 is "
        f"{error:.1e}, and {allowed:.1e} is allowed."
    )


def time_steps(case: str, *steps: Step) -> Output:
    """Time steps, or a reader's copies of their kernels, beside PyTorch and a device copy."""
    _known(case, CASES)
    family = CASES[case].family
    functions = {step_name(family, step): CASES[case].step(step) for step in steps}
    result = obtain("basics", lambda: time_case(case, functions))
    rows = basics_reports.by_name(result, case)
    arithmetic = family == "matmul"
    entries = []
    for name in [*functions, PYTORCH, *([] if arithmetic else [COPY])]:
        rate = (reports.tflops if arithmetic else reports.gigabytes_per_second)(rows[name])
        value = f"{rate:.1f} TFLOP/s" if arithmetic else f"{rate:,.0f} GB/s"
        entries.append(
            Bar(
                name,
                rate,
                f"{value} · {recordings.median_ms(rows[name]):.2f} ms",
                name in functions,
            )
        )
    counted = "" if arithmetic else "GB/s counts each input and output byte once. "
    return bars(f"{family}, {sizes(rows[PYTORCH])}, float32", entries, counted + source_of(result))


def traffic(case: str) -> Output:
    """The bytes that the hardware counted at each level, for every step at the benchmark's size."""
    _known(case, CASES)
    result = recordings.load("counters")
    rows = result.where(size="full", case=case)
    lines = [
        [row["name"], *map(byte_text, [CASES[case].bytes, *basics_reports.traffic(row).values()])]
        for row in rows
    ]
    note = (
        f"Loads and stores together, for {sizes(rows[0])}, counted by Nsight Compute. Stores that "
        f"are still in L2 when the kernel ends are not in the last column. "
        f"{result.provenance()}"
    )
    return table(["step", "distinct", "requested", "reached L2", "reached DRAM"], lines, note)


def _error_text(simulated: int, counted: int) -> str:
    if simulated == counted:
        return "nothing"
    if not counted:
        return "not counted"
    error = simulated / counted - 1
    return f"{error:+.1%}" if abs(error) >= 0.001 else "under 0.1%"


def comparison_table(
    title: str, comparisons: Sequence[basics_reports.Comparison], setting: str, source: str
) -> Output:
    lines = [
        [
            f"{found.step}: {found.counter.replace('_', ' ')}{' ⚑' if found.flagged else ''}",
            found.simulated,
            found.counted,
            _error_text(found.simulated, found.counted),
        ]
        for found in comparisons
    ]
    flags = "⚑ marks a count with a flagged line in it. " * any(c.flagged for c in comparisons)
    heading = [title, "simulator", "hardware", "simulator is off by"]
    return table(heading, lines, f"For {setting}. {flags}{source}")


def agreement(family: str) -> Output:
    """The simulator's counts beside the hardware's, for every step at a small size."""
    _known(family, counters.SMALL)
    result = recordings.load("counters")
    found = basics_reports.compare(family, result)
    setting = sizes({"shapes": counters.SMALL[family].shapes})
    return comparison_table(family, found, setting, result.provenance())


def probe_agreement() -> Output:
    """How many single accesses of each kind the simulator counts as the hardware does."""
    result = recordings.load("counters")
    kinds: dict[str, list[tuple[int, int]]] = {}
    for probe, simulated, counted in basics_reports.compare_probes(result):
        kinds.setdefault(probe.kind, []).append((simulated, counted))
    lines = []
    for kind, pairs in kinds.items():
        misses = [f"{ours} for {theirs}" for ours, theirs in pairs if ours != theirs]
        lines.append([kind, len(pairs), len(pairs) - len(misses), "; ".join(misses) or "·"])
    heading = ["access", "tried", "same", "misses: simulator for hardware"]
    return table(heading, lines, result.provenance())
