"""Makes two CUDA kernels into a PyTorch operator that autograd and torch.compile understand."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpup.runtime.cuda_kernel import CudaKernel

THREADS, BLOCKS = 256, 1024  # the backward pass has at most that many sets of column sums


def define_layer_norm(forward: CudaKernel, backward: CudaKernel) -> Callable[..., Tensor]:
    """Returns layer_norm(x, weight, bias, eps), for float32 tensors, over the last axis."""

    @torch.library.custom_op("reader::layer_norm", mutates_args=())
    def op(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
        y, means, rstds = op_shapes(x, weight, bias, eps)
        rows, width = means.numel(), x.shape[-1]
        inputs = (x.contiguous(), weight.contiguous(), bias.contiguous())
        forward[rows, THREADS, 4 * width](*inputs, y, means, rstds, width, eps)
        return y, means, rstds

    def op_shapes(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, ...]:
        if not weight.shape == bias.shape == x.shape[-1:]:  # a kernel cannot know, so check here
            raise ValueError(f"weight and bias must have the shape ({x.shape[-1]},).")
        return x.new_empty(x.shape), x.new_empty(x.shape[:-1]), x.new_empty(x.shape[:-1])

    @torch.library.custom_op("reader::layer_norm_backward", mutates_args=())
    def gradients(
        dy: Tensor, x: Tensor, weight: Tensor, means: Tensor, rstds: Tensor
    ) -> tuple[Tensor, Tensor]:
        rows, width = means.numel(), x.shape[-1]
        dx, sums = x.new_empty(x.shape), x.new_empty((min(rows, BLOCKS), 2, width))
        inputs = (dy.contiguous(), x.contiguous(), weight.contiguous(), means, rstds)
        backward[len(sums), THREADS, 16 * width](*inputs, dx, sums, rows, width)
        return dx, sums.sum(0)

    def gradient_shapes(dy: Tensor, x: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        return x.new_empty(x.shape), x.new_empty((2, x.shape[-1]))

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.save_for_backward(*inputs[:2], *output[1:])  # x, weight, means, rstds
        ctx.mark_non_differentiable(*output[1:])

    def differentiate(ctx: Any, dy: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
        dx, (dweight, dbias) = gradients(dy, *ctx.saved_tensors)
        return dx, dweight, dbias, None  # one for each input, and eps has none

    op.register_fake(op_shapes)
    gradients.register_fake(gradient_shapes)
    op.register_autograd(differentiate, setup_context=save)
    return lambda x, weight, bias, eps=1e-5: op(x, weight, bias, eps)[0]
