"""`warpup.compile`: builds a kernel for any architecture, with no GPU, and runs nothing."""

from typing import Any

from warpup.hardware.cards import capability
from warpup.runtime.compiled import Compiled
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.runtime.target import Capture, using
from warpup.runtime.toolchain import require_compilers


def compile(kernel: Any, *args: Any, arch: str = "sm_80", **options: Any) -> Compiled:
    """Compile `kernel` as a call with these arguments would.

    `kernel` is a @triton.jit function (`options` are its constexprs, num_warps and so on), a
    CudaKernel (which needs no arguments), or a Python function that launches exactly one kernel.
    """
    arch = f"sm_{capability(arch)}"
    if isinstance(kernel, CudaKernel):
        if options:
            raise TypeError(
                f"A CudaKernel takes no options; got {', '.join(options)}. "
                "Set its macros with CudaKernel(source, name, defines={...})."
            )
        return kernel._build(arch)[0]
    if not callable(kernel) and not hasattr(kernel, "warmup"):
        raise TypeError(
            "kernel must be a @triton.jit function, a CudaKernel, or a function that launches one; "
            f"got {type(kernel).__name__}."
        )

    require_compilers()
    with using(capture := Capture(arch)):
        (kernel[(1,)] if hasattr(kernel, "warmup") else kernel)(*args, **options)
    if len(captured := capture.launches) != 1:
        names = ", ".join(launch.compiled.name for launch in captured) or "none"
        raise ValueError(f"compile needs a call that launches one kernel; this launches {names}.")
    return captured[0].compiled
