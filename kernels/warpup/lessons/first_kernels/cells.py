"""The cells of Part I that check a step, time it, and show what the hardware counted."""

from collections.abc import Collection

import torch

from warpup.basics.launching import Step, step_name
from warpup.lessons.first_kernels.cases import CASES, COPY, PYTORCH, SMALL, TORCH, sizes, time_case
from warpup.lessons.first_kernels.probes import copies, strides
from warpup.measure import counters, recordings
from warpup.measure.experiments import obtain
from warpup.measure.figures import Figure, byte_count
from warpup.measure.rates import gigabytes_per_second, tflops
from warpup.measure.recordings import median_ms
from warpup.notebook.html import Bar, Output, bars, table
from warpup.notebook.timings import source_of
from warpup.ops.accuracy import assert_close
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.runtime.devices import default_device


def check_known(name: str, names: Collection[str]) -> None:
    if name not in names:
        raise ValueError(f"Choose from {', '.join(names)}; got {name!r}.")


def check(family: str, step: Step) -> str:
    """Raise unless the step is right, to within rounding, on random inputs of a ragged size."""
    check_known(family, SMALL)
    case, device = SMALL[family], default_device()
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
    check_known(case, CASES)
    family = CASES[case].family
    functions = {step_name(family, step): CASES[case].step(step) for step in steps}
    result = obtain("basics", lambda: time_case(case, functions))
    rows = result.by_name(case=case)
    arithmetic = family == "matmul"
    entries = []
    for name in [*functions, PYTORCH, *([] if arithmetic else [COPY])]:
        rate = (tflops if arithmetic else gigabytes_per_second)(rows[name])
        speed = Figure(rate, "TFLOP/s" if arithmetic else "GB/s")
        value = f"{speed} · {Figure(median_ms(rows[name]), 'ms')}"
        entries.append(Bar(name, rate, value, name in functions))
    counted = "" if arithmetic else "GB/s counts each input and output byte once. "
    return bars(f"{family}, {sizes(rows[PYTORCH])}, float32", entries, counted + source_of(result))


def traffic(case: str) -> Output:
    """The bytes that the hardware counted at each level, for every step at the benchmark's size."""
    check_known(case, CASES)
    result = recordings.load("counters")
    rows = result.where(size="full", case=case)
    lines = [
        [row["name"], *map(byte_count, [CASES[case].bytes, *counters.traffic(row).values()])]
        for row in rows
    ]
    note = (
        f"Loads and stores together, for {sizes(rows[0])}, counted by Nsight Compute. Stores that "
        f"are still in L2 when the kernel ends are not in the last column. "
        f"{result.provenance()}"
    )
    return table(["step", "distinct", "requested", "reached L2", "reached DRAM"], lines, note)


COPIES = {
    "in_pageable": "one to the GPU, pageable",
    "in_pinned": "one to the GPU, pinned",
    "out_pageable": "one back, pageable",
    "out_pinned": "one back, pinned",
    "add_gpu": "the addition, on the GPU",
    "add_cpu": "the addition, on {cpu_threads} CPU threads",
}


def _duration(ms: float) -> Figure:
    return Figure(ms, "ms") if ms >= 1 else Figure(1000 * ms, "µs")


def copy_times() -> Output:
    result = obtain("machine", copies)
    rows, source = result.where(part="copies"), result.provenance()
    entries = [
        Bar(
            COPIES[row["name"]].format(**row),
            median_ms(row),
            f"{_duration(median_ms(row))} · {Figure(gigabytes_per_second(row), 'GB/s')}",
            ours=row["name"].startswith("add"),
        )
        for row in rows
        if row["name"] in COPIES
    ]
    return bars(f"Vectors of {rows[0]['bytes'] / 1e6:.0f} MB: shorter is better", entries, source)


def stride_speeds(kernel: CudaKernel) -> Output:
    """Time a kernel with the parameters of `every_nth`, at each stride."""
    result = obtain("machine", lambda: strides(kernel))
    entries = [
        Bar(
            f"stride {row['stride']}",
            gigabytes_per_second(row),
            f"{Figure(gigabytes_per_second(row), 'GB/s')} · {_duration(median_ms(row))}",
        )
        for row in result.where(part="strides")
    ]
    note = f"GB/s counts only the 8 useful bytes of each element. {source_of(result)}"
    return bars("The same number of elements, further and further apart", entries, note)
