"""What copies and strides cost: rows of the experiment `machine`."""

from collections.abc import Callable
from functools import partial

import torch

from warpup.measure.recordings import Row
from warpup.measure.timing import time_in_turns, wall_ms
from warpup.runtime.cuda_kernel import CudaKernel, kernel_file

EVERY_NTH = "lessons/first_kernels/steps/every_nth.cu"
STRIDES = (1, 2, 4, 8, 16, 32)


def copies() -> list[Row]:
    """One vector's trips between host and device, and the addition, all by the host's clock."""
    n = 2**26
    host_a, host_b, host_c = (torch.rand(n, device="cpu") for _ in range(3))
    pinned = host_a.pin_memory()
    a, b, c = host_a.cuda(), host_b.cuda(), host_c.cuda()
    add = partial(torch.add, a, b, out=c)
    calls: dict[str, tuple[int, Callable[[], object]]] = {
        "in_pageable": (4 * n, partial(a.copy_, host_a)),
        "in_pinned": (4 * n, partial(a.copy_, pinned)),
        "out_pageable": (4 * n, partial(host_c.copy_, a)),
        "out_pinned": (4 * n, partial(pinned.copy_, a)),
        "add_gpu": (12 * n, add),
        "add_unawaited": (12 * n, add),
        "add_one": (12, partial(torch.add, a[:1], b[:1], out=c[:1])),
        "add_cpu": (12 * n, partial(torch.add, host_a, host_b, out=host_c)),
    }
    return [
        {
            "part": "copies",
            "name": name,
            "bytes": size,
            "cpu_threads": torch.get_num_threads(),
            "ms": [wall_ms(call, wait=name != "add_unawaited") for _ in range(9)][2:],
        }
        for name, (size, call) in calls.items()
    ]


def strides(kernel: CudaKernel | None = None) -> list[Row]:
    n = 2**24
    x, y = torch.randn(n * max(STRIDES), device="cuda"), torch.empty(n, device="cuda")
    launch = (kernel or kernel_file(EVERY_NTH))[n // 256, 256]
    samples = time_in_turns({str(s): partial(launch, x, y, n, s) for s in STRIDES}, rounds=3)
    return [
        {"part": "strides", "stride": int(stride), "bytes": 2 * y.nbytes, "ms": ms}
        for stride, ms in samples.items()
    ]
