"""What each kernel takes of an SM."""

from warpup.hardware.cards import ARCHITECTURES, KB
from warpup.hardware.occupancy import occupancy
from warpup.lessons.tensor_cores.by_hand import name_of
from warpup.notebook.html import Output, table
from warpup.runtime.compiler import compile
from warpup.runtime.cuda_kernel import CudaKernel


def _needs(kernel: CudaKernel, arch: str) -> dict[str, object]:
    compiled = compile(kernel, arch=arch)
    threads, dynamic = kernel.constants("THREADS", "SHARED_BYTES", arch=arch)
    shared = compiled.shared_bytes + dynamic
    return {
        "registers": compiled.registers,
        "bytes spilled": compiled.spill_bytes,
        "shared KB": f"{shared / KB:g}",
        "blocks an SM": occupancy(ARCHITECTURES[arch], threads, compiled.registers, shared).blocks,
    }


def room_table(*kernels: CudaKernel, arch: str) -> Output:
    """What each kernel takes of an SM, in the type that the benchmarks use on that card."""
    columns = [_needs(k.with_settings(BF16=int(arch != "sm_75")), arch) for k in kernels]
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    note = "Registers and spills are for a thread, and shared memory for a block."
    return table([ARCHITECTURES[arch].card, *map(name_of, kernels)], rows, note)
