"""The tables of "Swizzles and pipelines": what fits on an SM, and what the hardware counted."""

from warpup.attention.by_hand import _shared_bytes, configured
from warpup.basics.launching import constant
from warpup.hardware.cards import ARCHITECTURES, KB, WARP_SIZE
from warpup.hardware.occupancy import occupancy
from warpup.measure import by_hand_reports, recordings
from warpup.measure.by_hand_counters import LENGTH
from warpup.measure.by_hand_runs import name_of
from warpup.notebook.basics import comparison_table
from warpup.notebook.html import Output, table
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import CudaKernel


def _needs(kernel: CudaKernel, arch: str) -> dict[str, object]:
    compiled = compile(kernel, arch=arch)
    shared = compiled.shared_bytes + _shared_bytes(kernel)
    threads = WARP_SIZE * constant(kernel, "WARPS")
    return {
        "registers": compiled.registers,
        "bytes spilled": compiled.spill_bytes,
        "shared KB": f"{shared / KB:g}",
        "blocks an SM": occupancy(ARCHITECTURES[arch], threads, compiled.registers, shared).blocks,
    }


def room_table(*kernels: CudaKernel, arch: str) -> Output:
    """What each kernel takes of an SM, in the type that the benchmarks use on that card."""
    columns = [_needs(configured(k, BF16=int(arch != "sm_75")), arch) for k in kernels]
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    note = "Registers and spills are for a thread, and shared memory for a block."
    return table([ARCHITECTURES[arch].card, *map(name_of, kernels)], rows, note)


def step_agreement() -> Output:
    """The simulator's counts beside the hardware's, for every CUDA C++ attention kernel."""
    result = recordings.load("by-hand-counters")
    found = [
        c for case in by_hand_reports.STEP_CASES for c in by_hand_reports.compare(case, result)
    ]
    setting = f"one causal head of {LENGTH} tokens, with D = 64"
    return comparison_table("attention", found, setting, result.provenance())


def layout_agreement() -> Output:
    """The same for the wavefronts of `ldmatrix`, in each layout and at each size of tile."""
    result = recordings.load("by-hand-counters")
    rows = []
    for case in by_hand_reports.LAYOUT_CASES:
        found = by_hand_reports.compare_ldmatrix(case, result)
        tile = f"{case['constants']['BLOCK_N']} x {case['head_size']}"
        rows.append([f"{found.step}, {tile}", found.simulated, found.counted])
    note = (
        f"Wavefronts of every ldmatrix in one causal head of {LENGTH} tokens. {result.provenance()}"
    )
    return table(["kernel, keys x head size", "simulator", "hardware"], rows, note)
