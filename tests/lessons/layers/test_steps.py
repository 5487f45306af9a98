"""The LayerNorm operator that the chapter trains with."""

import pytest
import torch
from torch.nn import functional

from warpup.lessons.layers.steps.layer_norm_op import BLOCKS, define_layer_norm
from warpup.ops.accuracy import assert_close
from warpup.runtime.cuda_kernel import kernel_file
from warpup.runtime.target import running_on


@pytest.fixture
def layer_norm():
    names = ("layer_norm_forward", "layer_norm_backward")
    return define_layer_norm(*(kernel_file(f"lessons/layers/steps/{name}.cu") for name in names))


@pytest.mark.parametrize("shape", [(2, 3, 300), (BLOCKS + 3, 5)])
def test_layer_norm_and_its_gradients(place, layer_norm, shape):
    tensors = [torch.randn(size, device=place) for size in (shape, shape[-1], shape[-1])]
    dy = torch.randn(shape[-1], device=place).expand(shape)  # with strides of 0

    def results(function, dtype):
        leaves = [tensor.to(dtype).requires_grad_() for tensor in tensors]
        y = function(*leaves)
        return y.detach(), *torch.autograd.grad(y, leaves, dy.to(dtype))

    def theirs(x, weight, bias):
        return functional.layer_norm(x, weight.shape, weight, bias)

    runs = ((layer_norm, torch.float32), (theirs, torch.float64), (theirs, torch.float32))
    for got, exact, plain in zip(*(results(*run) for run in runs), strict=True):
        assert_close(got, exact, plain)


def test_the_operator_follows_pytorchs_rules(place, layer_norm):
    x, weight, bias = (torch.randn(s, device=place, requires_grad=True) for s in ((3, 40), 40, 40))
    with running_on(x.device):
        report = torch.library.opcheck(torch.ops.reader.layer_norm, (x, weight, bias, 1e-5))
    assert set(report.values()) == {"SUCCESS"}
    with pytest.raises(ValueError, match=r"shape \(40,\)"):
        layer_norm(x, weight[1:], bias)
