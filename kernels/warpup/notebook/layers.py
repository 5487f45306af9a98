"""The timing cells for layer kernels: they measure on the reader's GPU, or show the recording."""

from collections.abc import Sequence

import torch

from warpup.measure import layer_reports, layer_runs
from warpup.measure.card import benchmark_dtype
from warpup.measure.recordings import Row
from warpup.notebook.html import Output, table
from warpup.notebook.timings import obtain, source_of
from warpup.runtime.cuda_kernel import CudaKernel
from warpup.serving.layers import TYPES

TEMPLATES = ("layer_norm", "rms_norm", "gelu", "swiglu", "rope")
TRAINING = ("layer_norm_forward", "layer_norm_backward")  # in float32


def _stem(kernel: CudaKernel) -> str:
    return kernel.name.partition("<")[0]


def instances(kernels: Sequence[CudaKernel], dtype: torch.dtype) -> dict[str, CudaKernel]:
    """The kernels by name, with each template's source instantiated again for `dtype`."""
    found = {_stem(kernel): kernel for kernel in kernels}
    for name in found.keys() & TEMPLATES:
        found[name] = CudaKernel(found[name].source, f"{name}<{TYPES[dtype]}>", found[name].defines)
    return found


def timings(*kernels: CudaKernel, case: str = "prefill") -> Output:
    """Time kernels beside PyTorch. `case` is "prefill", for 8,192 tokens, or "decode", for 16."""
    names = [_stem(kernel) for kernel in kernels]
    if case not in layer_runs.TOKENS:
        raise ValueError(f"case must be one of {', '.join(layer_runs.TOKENS)}; got {case!r}.")
    if not names or not set(names) <= {*TEMPLATES, *TRAINING}:
        raise ValueError(
            f"timings knows a kernel's job by its name, which must be one of "
            f"{', '.join(TEMPLATES + TRAINING)}; got {', '.join(names) or 'no kernel'}."
        )
    if len(set(TRAINING) & set(names)) == 1:
        raise ValueError(f"{' and '.join(TRAINING)} make one operator: pass both.")

    def measure() -> list[Row]:
        return layer_runs.rows(instances(kernels, benchmark_dtype()))

    recording = obtain("layers", measure)
    rows = [
        (name.removeprefix("layer_norm_"), *layer_reports.result(recording, case, name))
        for name in names
    ]
    dtypes = dict.fromkeys(recording.where(kernel=name)[0]["dtype"] for name in names)
    title = f"{layer_runs.TOKENS[case]:,} tokens, {' and '.join(dtypes)}."
    heading = ["kernel", "ours", "PyTorch", "times as fast", "our rate"]
    return table(heading, rows, f"{title} {source_of(recording)}")
