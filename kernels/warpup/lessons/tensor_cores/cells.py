"""Compares the CUDA C++ attention kernels by their machine code and their simulated traffic."""

from collections import Counter
from functools import lru_cache

from warpup.lessons.tensor_cores.by_hand import by_hand, name_of, time_kernels
from warpup.measure.experiments import obtain
from warpup.measure.workload import CAUSAL
from warpup.notebook.displays import KINDS
from warpup.notebook.html import Output, table
from warpup.notebook.timings import compared_at
from warpup.ops.attention.reference import random_inputs
from warpup.runtime.compiled import loops
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.runtime.target import simulate

QUERIES, KEYS = 16, 64  # every count is for this many scores, whatever the kernel's own tiles
GROUPS = {
    "HMMA": ("HMMA",),
    "float arithmetic": (*KINDS["float arithmetic"], *KINDS["exponentials"]),
    "LDG, LDGSTS": KINDS["global memory"],
    "LDS, STS": ("LDS", "STS"),
    "LDSM": ("LDSM",),
}


def _instructions(kernel: CudaKernel, arch: str) -> Counter[str]:
    """Of the innermost loop that takes exponentials."""
    body = next(body for body in loops(compile(kernel, arch=arch)) if body["MUFU"])
    # Without tensor cores a key takes two shuffles, however far the loop was unrolled.
    keys = kernel.constants("BLOCK_N", arch=arch)[0] if body["HMMA"] else body["SHFL"] // 2
    passes = QUERIES * KEYS / (kernel.constants("ROWS", arch=arch)[0] * keys)
    return Counter({name: round(count * passes) for name, count in body.items()})


@lru_cache(maxsize=32)
def step_counts(kernel: CudaKernel, arch: str = "sm_80") -> dict[str, int]:
    """What warps execute and request for 16 queries and 64 keys, by the rows of `step_table`."""
    body = _instructions(kernel, arch)
    counts = {name: sum(body[op] for op in ops) for name, ops in GROUPS.items()}

    block_m, head_size = kernel.constants("BLOCK_M", "D", arch=arch)
    length = max(2 * KEYS, block_m)
    with simulate(arch) as profile:
        by_hand(*random_inputs(1, 1, length, head_size), step=kernel)
    tiles = length * length / (QUERIES * KEYS)
    return counts | {
        "others": body.total() - sum(counts.values()),
        "all instructions": body.total(),
        "sectors loaded": round(profile.global_load_sectors / tiles),
        "load wavefronts": round(profile.shared_load_wavefronts / tiles),
        "store wavefronts": round(profile.shared_store_wavefronts / tiles),
        "bank conflicts": round(profile.bank_conflicts / tiles),
    }


def step_table(*kernels: CudaKernel, arch: str = "sm_80", **settings: int) -> Output:
    """A column for each kernel, with `settings` such as D=128. Three columns
    fit a phone. Rows of zeros are left out."""
    columns = [step_counts(kernel.with_settings(**settings), arch) for kernel in kernels]
    rows = [
        (name, *(column[name] or "·" for column in columns))
        for name in columns[0]
        if any(column[name] for column in columns)
    ]
    return table(
        [f"{QUERIES} queries, {KEYS} keys", *map(name_of, kernels)],
        rows,
        f"For {arch}. Instructions are counted in the SASS of the loop over keys, with any "
        "masking. Sectors, and the wavefronts and conflicts of shared memory, are the simulator's, "
        "averaged over a short unmasked run.",
    )


def cuda_timings(*kernels: CudaKernel, pytorch: bool = False) -> Output:
    """Time kernels that `by_hand` launches, on the causal workload."""
    result = obtain("by-hand-steps", lambda: time_kernels(kernels))
    names = [name_of(kernel) for kernel in kernels]
    return compared_at(result, CAUSAL, names, pytorch)
