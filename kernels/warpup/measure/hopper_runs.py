"""Times the Hopper kernels: every step, the attempts that did not pay, and the widget's settings.

Nsight Compute runs this module as a program.
"""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import torch
from torch import Tensor

from warpup.attention.by_hand import by_hand, configured
from warpup.attention.dispatch import on_hopper
from warpup.attention.hopper.attempts import ATTEMPTS, attempt
from warpup.attention.hopper.launching import STEPS, TUNED, kernel_of, plan, shared_bytes
from warpup.hardware.cards import ARCHITECTURES
from warpup.measure import nsight
from warpup.measure.contenders import CUDNN, Attention, compete, describe, peers
from warpup.measure.recordings import Row
from warpup.measure.timing import time_in_turns
from warpup.measure.workload import Workload
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import CudaKernel

WORKLOADS = {
    "causal": Workload(causal=True),
    "short": Workload.on_grid(1024, 128, causal=True),
    "narrow": Workload.on_grid(4096, 64, causal=False),
}
ORDERS = {
    "dealt": {"DYNAMIC": 0},
    "heads": {"SECTION_MB": 0},
    "sections": {},
    "everything": {"SECTION_MB": 1_000_000},
}
SETTINGS = list(product(TUNED, (1, 2, 3), (1, 2, 3, 4), ORDERS))  # D, consumers, stages, order
METRICS = {
    "tensor": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "instructions": "smsp__inst_executed.sum",
    "cycles": "sm__cycles_elapsed.max",
    "dram": "dram__bytes_read.sum",
}


def name_of(kernel: CudaKernel) -> str:
    return kernel.name.removeprefix("attention_")


def _compile_together(pairs: Iterable[tuple[CudaKernel, Workload]]) -> None:
    kernels = {plan(k, torch.bfloat16, w.head_size, w.causal).kernel for k, w in pairs}
    with ThreadPoolExecutor() as pool:  # NVRTC lets go of Python's lock
        list(pool.map(partial(compile, arch="sm_90"), kernels))


def _functions(kernels: Mapping[str, CudaKernel], workload: Workload) -> dict[str, Attention]:
    _compile_together((kernel, workload) for kernel in kernels.values())
    return {name: partial(on_hopper, step=kernel) for name, kernel in kernels.items()}


def steps(kernels: Sequence[CudaKernel], case: str) -> list[Row]:
    """At D = 128 a kernel runs as written, and at 64 with that size's consumers."""
    workload = WORKLOADS[case]
    changes = TUNED[64] if workload.head_size == 64 else {}
    functions = _functions({name_of(k): configured(k, **changes) for k in kernels}, workload)
    return compete({"wide": by_hand, **functions, **peers()}, workload.fitted())


def rising_inputs(workload: Workload) -> tuple[Tensor, Tensor, Tensor]:
    """Each tile of 128 keys outweighs the last by over 2^30, so `try_softmax` always fails."""
    q, k, v = workload.inputs()
    q[..., 0] = 256
    k[..., 0] = torch.arange(workload.length, device=k.device) // 128
    return q, k, v


def _worst_case() -> list[Row]:
    workload = WORKLOADS["causal"]
    functions = _functions({step: kernel_of(step) for step in STEPS[-2:]}, workload) | peers()
    inputs = rising_inputs(workload)
    calls = {name: partial(f, *inputs, causal=True) for name, f in functions.items()}
    return [
        {"name": name, "case": "rising", **describe(workload), "ms": samples}
        for name, samples in time_in_turns(calls).items()
    ]


def every_step() -> list[Row]:
    kernels = [*map(kernel_of, STEPS), *map(attempt, ATTEMPTS)]
    rows = [row | {"case": case} for case in WORKLOADS for row in steps(kernels, case)]
    return rows + _worst_case()


def impossible(head_size: int, consumers: int, stages: int) -> str | None:
    needed, limit = shared_bytes(head_size, consumers, 128, stages), ARCHITECTURES["sm_90"]
    if consumers == 3 and head_size == 128:
        return "S, P and acc alone would fill the 160 registers that each thread could have."
    if needed > limit.shared_per_block:
        return (
            f"It needs {needed // 1024} KB of shared memory, and a block on an H100 can have "
            f"{limit.shared_per_block // 1024}."
        )
    return None


def setting(consumers: int, stages: int, order: str) -> CudaKernel:
    return configured(kernel_of(STEPS[-1]), CONSUMERS=consumers, STAGES=stages, **ORDERS[order])


def settings_workload(head_size: int) -> Workload:
    return Workload.on_grid(4096, head_size, causal=True)


def _cudnn() -> dict[str, Attention]:
    return {name: peer for name, peer in peers().items() if name == CUDNN}


def settings(chosen: Sequence[tuple[int, int, int, str]] = SETTINGS) -> list[Row]:
    rows = []
    for head_size in TUNED:
        workload = settings_workload(head_size)
        kernels = {
            f"{consumers} {stages} {order}": setting(consumers, stages, order)
            for size, consumers, stages, order in chosen
            if size == head_size and not impossible(size, consumers, stages)
        }
        rows += compete(_functions(kernels, workload) | _cudnn(), workload)
    return rows


def _profiled() -> list[tuple[str, str, CudaKernel]]:
    kernels = [*map(kernel_of, STEPS), *map(attempt, ATTEMPTS)]
    return [
        *(("causal", name_of(kernel), kernel) for kernel in kernels),
        *(("narrow", name_of(k), configured(k, **TUNED[64])) for k in kernels[len(STEPS) - 2 :]),
        *(("causal", order, setting(2, 2, order)) for order in ORDERS),
    ]


def counters() -> list[Row]:
    cases = _profiled()
    counted = nsight.count(["-m", __name__], [k.name for *_, k in cases], list(METRICS.values()))
    return [
        {"name": name, "case": case, **{key: counts[metric] for key, metric in METRICS.items()}}
        for (case, name, _), counts in zip(cases, counted, strict=True)
    ]


if __name__ == "__main__":
    _compile_together((kernel, WORKLOADS[case]) for case, _, kernel in _profiled())
    for case, _, kernel in _profiled():
        on_hopper(*WORKLOADS[case].inputs(), causal=WORKLOADS[case].causal, step=kernel)
