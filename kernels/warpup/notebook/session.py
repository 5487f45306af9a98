"""`warpup.setup`: a chapter's first call."""

import sys

import torch

from warpup.hardware.cards import ARCHITECTURES
from warpup.runtime.devices import default_device
from warpup.runtime.target import arch_of, route_triton
from warpup.runtime.toolchain import NO_COMPILER, has_compilers


def _describe(device: torch.device) -> str:
    if not has_compilers():
        return NO_COMPILER
    arch = arch_of(device)
    if device.type == "cuda":
        return f"Kernels run on the GPU: {torch.cuda.get_device_name()} ({arch})."
    return (
        f"Kernels run on the simulator, compiled for the {ARCHITECTURES[arch].card} ({arch}).\n"
        "No GPU is in use, so timing cells show recordings."
    )


def setup() -> torch.device:
    """Choose the GPU, or else the simulator; say which; and return the device for tensors.

    After this, a bare Triton launch works on that device's tensors. In a notebook, compiled
    kernels and profiles also show themselves, `%%cuda` cells work, and a mistake in a launch is
    shown without the package's own frames. A kernel or function is unbound when its cell fails to
    define it again, so that nothing runs an old version unawares.
    """
    device = default_device()
    route_triton()
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None:
        from warpup.notebook import definitions, displays, magics, tracebacks

        definitions.DEFINITIONS.watch(shell)
        displays.register(shell)
        magics.register(shell)
        tracebacks.register(shell)
    print(_describe(device))
    return device
