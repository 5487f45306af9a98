"""The operators by which PyTorch differentiates, compiles and counts `flash_attention`."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from warpup.ops.attention.backends import attend
from warpup.ops.attention.limits import checked_scale
from warpup.ops.attention.tuning import backward_tiles, uses_tma
from warpup.ops.attention.work import visible_pairs
from warpup.runtime.target import arch_of, running_on
from warpup.runtime.tensor_maps import tma_can_copy


@torch.library.custom_op("warpup::flash_attention", mutates_args=())
def differentiable(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, window: int | None
) -> tuple[Tensor, Tensor]:
    return cast(tuple[Tensor, Tensor], attend(q, k, v, causal, scale, window, with_lse=True))


def gradients(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float | None,
    window: int | None,
    o: Tensor,
    lse: Tensor,
    do: Tensor,
    dlse: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    if not q.numel() or not k.numel():
        return q.new_zeros(q.shape), k.new_zeros(k.shape), v.new_zeros(v.shape)
    with running_on(q.device):
        from warpup.ops.attention.backward import backward  # needs Triton

        # The gradient of a sum has strides of 0, and the second kernel reads it many times.
        do = do if tma_can_copy(do) else do.contiguous()
        arch, head_size = arch_of(q.device), q.shape[3]
        tma = uses_tma(arch, (q, k, v, o, do))
        return backward(
            (q, k, v, o, lse.contiguous()),
            do,
            None if dlse is None else dlse.contiguous(),
            causal=causal,
            scale=checked_scale(scale, head_size),
            window=window,
            tiles=backward_tiles(arch, q.dtype, head_size, tma=tma),
            tma=tma,
        )


_backward = torch.library.custom_op("warpup::flash_attention_backward", gradients, mutates_args=())


@differentiable.register_fake
def _forward_shapes(q: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)


@_backward.register_fake
def _backward_shapes(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in (q, k, v))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output)
    ctx.options = inputs[3:]
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, do: Tensor | None, dlse: Tensor | None) -> tuple[Tensor | None, ...]:
    q, k, v, o, lse = ctx.saved_tensors
    do = torch.zeros_like(o) if do is None else do
    return *_backward(q, k, v, *ctx.options, o, lse, do, dlse), None, None, None


differentiable.register_autograd(_differentiate, setup_context=_save)


def _register_flops(operator: Any, products: int) -> None:
    """For `warpup.roofline`: the matrix products that the algorithm needs."""

    @register_flop_formula(operator)
    def flops(q: torch.Size, k: torch.Size, *rest: Any, **unused: Any) -> int:
        (B, H, M, D), (_, causal, _, window) = q, rest[:4]
        return 2 * products * B * H * D * visible_pairs(M, k[2], causal=causal, window=window)


_register_flops(torch.ops.warpup.flash_attention, 2)
_register_flops(torch.ops.warpup.flash_attention_backward, 5)
