"""The plumbing that every teaching step's launcher shares, kept out of the reader's way."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import ParamSpec

from torch import Tensor

from warpup.ops.attention.limits import check_head_size
from warpup.runtime.arguments import check_tensors
from warpup.runtime.target import Work, report, running_on

P = ParamSpec("P")


def launcher(
    work: Callable[..., tuple[int, int]] | None = None, **layouts: str
) -> Callable[[Callable[P, Tensor]], Callable[P, Tensor]]:
    """Check the named tensors against their layouts, make them contiguous, and send the
    function's launches to the GPU or to the simulator, whichever suits their device.
    `work` takes the same arguments, and gives the FLOPs and bytes for `warpup.roofline`."""

    def decorate(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
        signature = inspect.signature(function)

        @wraps(function)
        def launch(*args: P.args, **kwargs: P.kwargs) -> Tensor:
            arguments = signature.bind(*args, **kwargs).arguments
            tensors = {name: arguments[name] for name in layouts}
            sizes = check_tensors(tensors, layouts)
            if "D" in sizes:
                _check_sizes(sizes["N"], sizes["D"])
            arguments.update((name, tensor.contiguous()) for name, tensor in tensors.items())
            first, run = next(iter(tensors.values())), partial(function, **arguments)
            flops, moved = work(**arguments) if work else (None, None)
            with running_on(first.device):
                return report(Work(function.__name__, flops, moved, first.dtype), run)

        return launch

    return decorate


def _check_sizes(length: int, head_size: int) -> None:
    check_head_size(head_size)
    if head_size & (head_size - 1) or length * head_size >= 2**30:
        raise ValueError(
            "A teaching kernel needs a head size D that is a power of two, and N * D below 2**30; "
            f"got N = {length} and D = {head_size}. warpup.flash_attention has neither limit."
        )


def triton_step(module: str) -> Callable[..., Tensor]:
    """The launcher that a module is named after. It is imported late, as a Mac has no Triton."""
    step: Callable[..., Tensor] = getattr(import_module(module), module.rpartition(".")[2])
    return step
