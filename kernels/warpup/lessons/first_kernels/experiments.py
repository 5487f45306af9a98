"""The experiments `machine`, of this chapter and the one before, and `basics`, of all Part I."""

from statistics import median

import pandas as pd

from warpup.basics.launching import STEPS
from warpup.hardware.cards import WARP_SIZE
from warpup.lessons.first_kernels.cases import CASES, COPY, PYTORCH, time_case
from warpup.lessons.first_kernels.probes import EVERY_NTH, STRIDES, copies, strides
from warpup.lessons.gpu import probes
from warpup.measure.card import benchmark_arch, progress
from warpup.measure.experiments import Experiment
from warpup.measure.figures import Figure, Figures, timed
from warpup.measure.fingerprint import code_digest
from warpup.measure.rates import gigabytes_per_second, tflops
from warpup.measure.recordings import Recording, Row, median_ms
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import kernel_file


def _machine() -> list[Row]:
    return [row for part in (*probes.PARTS.values(), copies, strides) for row in part()]


def _machine_rehearsal() -> object:
    """The launches follow from what the card says about itself, so only their code is compared."""
    kernels = [
        *(
            probes.probe("where_and_when"),
            probes.probe("chase"),
            probes.probe("chase", "chase_shared"),
        ),
        *(probes.probe("read_all", name) for name in ("read_floats", "read_float4s")),
        kernel_file(EVERY_NTH),
    ]
    code = [code_digest(compile(kernel, arch=benchmark_arch())) for kernel in kernels]
    return code, probes.STAY_NS, probes.CHAIN_KB, [*probes.LEVEL_BYTES.values()], STRIDES


def _machine_figures(recording: Recording) -> Figures:
    """A row of `hiding` is named by its warps and the bytes of a load, as in 64x4. `little` has
    what Little's law makes of DRAM's latency, with one load of 4 bytes in flight for a thread."""
    (card,), part = recording.where(part="device"), lambda name: recording.where(part=name)
    peak = probes.peak_gigabytes_per_second(card)
    wait = median(recording.by_name(part="latency")["dram"]["ns"])
    return {
        "peak": Figure(peak, "GB/s"),
        "little": {
            "one_thread": Figure(4 / wait * 1000, "MB"),  # a second
            "one_warp_an_sm": Figure(card["sms"] * WARP_SIZE * 4 / wait, "GB/s"),
            "in_flight": Figure(peak * wait / 1e6, "MB", decimals=1),
        },
        "latency": {
            row["name"]: {unit: Figure(median(row[unit]), unit) for unit in ("cycles", "ns")}
            for row in part("latency")
        },
        "hiding": timed({f"{row['warps']}x{row['width']}": row for row in part("hiding")}),
        "copies": timed(recording.by_name(part="copies")),
        "strides": timed({str(row["stride"]): row for row in part("strides")}),
    }


def _basics() -> list[Row]:
    rows = []
    for name, case in progress(CASES.items()):
        rows += time_case(name, {step: case.step(step) for step in STEPS[case.family]})
    return rows


def _basics_figures(recording: Recording) -> Figures:
    return {case: timed(recording.by_name(case=case)) for case in CASES}


def _basics_report(recording: Recording) -> list[str]:
    lines = []
    for case in CASES:
        rows = recording.by_name(case=case)
        rates = {name: gigabytes_per_second(row) for name, row in rows.items()}
        lines += [
            {
                "case": case,
                "step": name,
                "ms": f"{median_ms(row):.3f}",
                "GB/s": f"{rates[name]:,.0f}",
                "TFLOP/s": f"{tflops(row):.1f}" if row["flops"] else "-",
                **{f"of {peer}": f"{rates[name] / rates[peer]:.1%}" for peer in (COPY, PYTORCH)},
            }
            for name, row in rows.items()
        ]
    return ["Part I, float32", pd.DataFrame(lines).to_string(index=False)]


EXPERIMENTS = [
    Experiment("machine", _machine, rehearsal=_machine_rehearsal, figures=_machine_figures),
    Experiment("basics", _basics, figures=_basics_figures, report=_basics_report),
]
