"""The CUDA C++ attention kernels of this chapter and the one before, in order."""

from warpup.ops.attention import mma
from warpup.runtime.cuda_kernel import kernel_file

KERNELS = {
    **{
        step: kernel_file(f"lessons/tensor_cores/steps/{step}.cu")
        for step in ("scalar", "tiled", "mma", "ldmatrix")
    },
    "swizzled": kernel_file(mma.SHIPPED),
    **{step: kernel_file(f"lessons/swizzles/steps/{step}.cu") for step in ("pipelined", "wide")},
}
