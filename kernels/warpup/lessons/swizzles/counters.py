"""Nsight Compute's counts for the CUDA C++ attention kernels, beside the simulator's.

Nsight Compute runs this module as a program.
"""

from functools import cache
from itertools import product

import torch

from warpup.lessons.swizzles.kernels import KERNELS
from warpup.lessons.tensor_cores.by_hand import by_hand, name_of
from warpup.measure import nsight
from warpup.measure.card import benchmark_device
from warpup.measure.counters import COPIES, SECTORS, WAVEFRONTS, Comparison, comparisons
from warpup.measure.recordings import Recording, Row
from warpup.ops.attention.mma import HEAD_SIZES
from warpup.ops.attention.reference import random_inputs
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.runtime.target import simulate
from warpup.simulator.profile import Profile, Site

LENGTH = 150  # ragged on purpose
LDMATRIX = "smsp__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ldsm.sum"
LAYOUTS: list[tuple[str, Row]] = [("ldmatrix", {}), ("ldmatrix", {"PAD": 8}), ("swizzled", {})]
CASES: list[Row] = [
    *({"name": step, "head_size": 64, "constants": {}} for step in KERNELS),
    *(
        {"name": step, "head_size": size, "constants": constants | {"BLOCK_N": keys}}
        for (step, constants), size, keys in product(LAYOUTS, HEAD_SIZES, (32, 64))
    ),
]
STEP_CASES = [case for case in CASES if not case["constants"]]
LAYOUT_CASES = [case for case in CASES if case["constants"]]


def kernel_for(case: Row) -> CudaKernel:
    return KERNELS[case["name"]].with_settings(**case["constants"])


def launch(case: Row, device: torch.device | str) -> None:
    inputs = random_inputs(1, 1, LENGTH, case["head_size"])
    by_hand(*(x.to(device) for x in inputs), causal=True, step=kernel_for(case))


def launch_all() -> None:
    for case in CASES:
        launch(case, benchmark_device())


def rows() -> list[Row]:
    kernels = [kernel_for(case).name for case in CASES]
    metrics = [*SECTORS.values(), *WAVEFRONTS.values(), COPIES, LDMATRIX]
    counted = nsight.count(["-m", __name__], kernels, metrics)
    return [case | {"counters": counts} for case, counts in zip(CASES, counted, strict=True)]


@cache
def _simulated(index: int) -> Profile:
    with simulate("sm_80") as profile:
        launch(CASES[index], "cpu")
    return profile


def simulated(case: Row) -> Profile:
    """The launch that the hardware counted."""
    return _simulated(CASES.index(case))


def ldmatrix_sites(case: Row) -> list[Site]:
    return [site for site in simulated(case).sites if site.opcode.startswith("ldmatrix")]


def compare_ldmatrix(case: Row, recording: Recording) -> Comparison:
    """Against the counter that charges wavefronts to `ldmatrix` instructions alone."""
    (row,) = recording.where(**case)
    ours = sum(site.cost for site in ldmatrix_sites(case))
    counted = row["counters"][LDMATRIX]
    return Comparison(
        name_of(kernel_for(case)), "ldmatrix_wavefronts", ours, counted, flagged=False
    )


def compare(case: Row, recording: Recording) -> list[Comparison]:
    (row,) = recording.where(**case)
    return comparisons(name_of(kernel_for(case)), simulated(case), row)


if __name__ == "__main__":
    launch_all()
