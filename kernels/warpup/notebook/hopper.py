"""The Hopper chapter's cells. On any other card they compile, and show the H100's recordings."""

import re
from collections import Counter
from difflib import unified_diff
from itertools import groupby

import torch

from warpup.attention.dispatch import on_hopper
from warpup.attention.hopper.attempts import ATTEMPTS, attempt
from warpup.attention.hopper.launching import kernel_of, plan
from warpup.attention.reference import check, random_inputs
from warpup.measure import experiments, hopper_reports, hopper_runs, recordings
from warpup.measure.contenders import CUDNN
from warpup.measure.hopper_runs import name_of
from warpup.notebook.html import Output, table
from warpup.notebook.timings import compared
from warpup.runtime.compiled import loop_bodies
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import CudaKernel

LANDMARKS = {
    r"SYNCS\.PHASECHK": "wait at an mbarrier",
    r"SYNCS\.ARRIVE": "arrive at an mbarrier",
    r"BAR\.SYNC": "wait at a barrier",
    r"BAR\.ARV": "signal a barrier",
    r"HGMMA": "start a wgmma",
    r"WARPGROUP\.DEPBAR": "wait for wgmmas",
    r"VOTE": "vote",
}


def check_kernel(kernel: CudaKernel) -> None:
    """Run it against float64 on Hopper. Elsewhere, compile it and say that it was not run."""
    if not experiments.suits_this_card("hopper-steps"):
        planned = plan(kernel, torch.bfloat16, 128, True)
        compile(planned.kernel, arch="sm_90")
        print(
            f"Compiled for {planned.threads} threads and {planned.shared // 1024} KB of shared "
            "memory. Not run: that takes an H100 or H200."
        )
        return
    inputs = random_inputs(2, 16, 700, 128, dtype=torch.bfloat16, device="cuda")
    for causal in (False, True):
        print(check(on_hopper(*inputs, causal=causal, step=kernel), *inputs, causal=causal))


def hopper_timings(*kernels: CudaKernel, case: str = "causal", wide: bool = False) -> Output:
    """Beside cuDNN, and if asked the last kernel of "Swizzles and pipelines"."""
    if case not in hopper_runs.WORKLOADS:
        raise ValueError(f"case must be one of {', '.join(hopper_runs.WORKLOADS)}; got {case!r}.")
    if experiments.suits_this_card("hopper-steps"):
        result = experiments.run("hopper-steps", lambda: hopper_runs.steps(kernels, case))
        rows = result.rows
    else:
        result = recordings.load("hopper-steps")
        rows = result.where(case=case)
    return compared(result, rows, [*["wide"] * wide, *map(name_of, kernels), CUDNN])


def _main_loop(kernel: CudaKernel) -> list[str]:
    bodies = loop_bodies(compile(kernel, arch="sm_90"))
    return next(body for body in bodies if any("MUFU.EX2" in line for line in body))


def _opcode(line: str) -> str:
    return re.sub(r"^\s*(@\S+ )?", "", line).split()[0]


def loop_counts(*kernels: CudaKernel) -> Output:
    loops = [[_opcode(line) for line in _main_loop(k) if line[0] == " "] for k in kernels]
    counts = [Counter(opcode.partition(".")[0] for opcode in loop) for loop in loops]
    kinds = ("UTMALDG", "LDSM", "HMMA", "HGMMA", "MUFU")
    rows = [(kind, *(count[kind] or "·" for count in counts)) for kind in kinds]
    heading = ["SASS in the loop over keys", *map(name_of, kernels)]
    return table(heading, [*rows, ("all instructions", *map(len, loops))], "With the masking.")


def loop_outline(kernel: CudaKernel) -> None:
    """The SASS of the loop over keys, with long runs summed up, and the rest omitted."""

    def landmark(line: str) -> str:
        if line.endswith(":") or " BRA" in line:
            return "branch"
        return next((text for name, text in LANDMARKS.items() if re.search(name, line)), "")

    steps: list[tuple[str, int]] = []
    for text, lines in groupby(_main_loop(kernel), landmark):
        counts = Counter(_opcode(line).partition(".")[0] for line in lines)
        large = [f"{n} {op}" for op, n in counts.most_common() if n >= 24]
        if text not in ("", "branch") or (large and not text):
            steps.append((text or f"    {', '.join(large)}", counts.total()))
    for text, same in groupby(steps, lambda step: step[0]):
        count = sum(n for _, n in same)
        print(text if count == 1 or text[0] == " " else f"{text} ({count} times)")


def counter_table(*names: str, case: str = "causal") -> Output:
    found = {name: hopper_reports.counted(case, name) for name in names}
    rows = [(name, row["pass"], row["tensor"], row["instructions"]) for name, row in found.items()]
    source = recordings.load("hopper-counters").provenance()
    heading = ["kernel", "cycles a pass", "tensor cores busy", "instructions"]
    return table(heading, rows, f"Counted by Nsight Compute. {source}")


def order_table() -> Output:
    rows = [
        (
            order,
            hopper_reports.figure(["order", order, "tflops"]),
            hopper_reports.counted("causal", order)["dram"],
        )
        for order in hopper_runs.ORDERS
    ]
    source = recordings.load("hopper-settings").provenance()
    return table(["order", "speed", "read from DRAM"], rows, f"For the last kernel. {source}")


def show_attempt(name: str) -> CudaKernel:
    """Print what an attempt changes in its step, and return it."""
    kernel, step = attempt(name), ATTEMPTS[name][0]
    before = kernel_of(step).source.replace(f"attention_{step}", kernel.name)
    changes = list(unified_diff(before.splitlines(), kernel.source.splitlines(), n=2))[2:]
    print("\n".join(re.sub(r"^(.) {8,}", r"\1 ", line) for line in changes if line[0] != "@"))
    return kernel
