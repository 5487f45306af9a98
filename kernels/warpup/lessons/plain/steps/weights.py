"""The second of three separate kernels: P = softmax(S), one row to a program."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from warpup.lessons.plain.work import weights_work
from warpup.notebook.launcher import launcher


@triton.jit
def weights_kernel(
    s_ptr: tl.tensor,  # (B * H * N, N)
    p_ptr: tl.tensor,  # (B * H * N, N)
    N: tl.tensor,
    WIDTH: tl.constexpr,  # N, rounded up to a power of two
) -> None:
    cols = tl.arange(0, WIDTH)
    at = tl.program_id(0).to(tl.int64) * N + cols

    # Columns past the end read as -inf, which the exponential turns into a weight of 0.
    s = tl.load(s_ptr + at, mask=cols < N, other=-float("inf")).to(tl.float32)
    m = tl.max(s, axis=0)
    p = tl.exp(s - m)
    l = tl.sum(p, axis=0)
    tl.store(p_ptr + at, p / l, mask=cols < N)


@launcher(weights_work, s="B H N N")
def weights(s: Tensor) -> Tensor:
    B, H, N, _ = s.shape
    p = torch.empty_like(s)
    width = triton.next_power_of_2(N)
    weights_kernel[(B * H * N,)](s, p, N, width, num_warps=4 if width <= 4096 else 16)
    return p
