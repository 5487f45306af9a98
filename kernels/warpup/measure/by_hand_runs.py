"""Times the CUDA C++ attention kernels: every step, and the last on the attention grid."""

from collections.abc import Sequence
from functools import partial

from tqdm import tqdm

from warpup.attention.by_hand import STEPS, by_hand, configured, kernel_of
from warpup.measure.benchmarks import GRID, STEP_WORKLOADS
from warpup.measure.contenders import Attention, compete, peers
from warpup.measure.recordings import Row
from warpup.measure.workload import Workload
from warpup.runtime.cuda_kernel import CudaKernel

WORKLOAD = STEP_WORKLOADS["causal"]


def steps(kernels: Sequence[CudaKernel], workload: Workload = WORKLOAD) -> list[Row]:
    """A row is named after its kernel, and `padded` if that has a PAD above 0."""
    functions: dict[str, Attention] = {name_of(k): partial(by_hand, step=k) for k in kernels}
    return compete(functions | peers(), workload.fitted())


def name_of(kernel: CudaKernel) -> str:
    padded = "constexpr int PAD = " in kernel.source and "PAD = 0;" not in kernel.source
    return "padded" if padded else kernel.name.removeprefix("attention_")


def every_step() -> list[Row]:
    return steps([*map(kernel_of, STEPS), configured(kernel_of("ldmatrix"), PAD=8)])


def grid() -> list[Row]:
    return [row for shape in tqdm(GRID, "timing") for row in steps([kernel_of(STEPS[-1])], shape)]
