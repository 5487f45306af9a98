import pytest
import torch
from torch.nn import functional

from warpup.ops.accuracy import assert_close
from warpup.ops.layers import api as layers

DTYPES = [torch.float16, torch.bfloat16, torch.float32]
pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def compare(got, formula, *tensors):
    assert_close(got, formula(*(x.double() for x in tensors)), formula(*tensors))


@pytest.mark.parametrize(("rows", "width"), [(3, 1), (2, 129), (2, 2500), (257, 300)])
@pytest.mark.parametrize("added", [False, True])
def test_norms(device, dtype, rows, width, added, poisoned_outputs):
    x, before = torch.randn(2, rows, width, device=device).to(dtype)
    weight, bias = torch.randn(2, width, device=device).to(dtype)
    total = before + x if added else before

    y = layers.layer_norm(x if added else None, residual := before.clone(), weight, bias, 1e-5)
    assert torch.equal(residual, total)
    compare(y, lambda r, w, b: functional.layer_norm(r, (width,), w, b, 1e-5), total, weight, bias)

    y = layers.rms_norm(x if added else None, residual := before.clone(), weight, 1e-6)
    assert torch.equal(residual, total)
    compare(y, lambda r, w: functional.rms_norm(r, (width,), w, 1e-6), total, weight)


def test_the_widest_row_fits(device, dtype):
    residual, weight = torch.randn(2, 1, layers.MAX_WIDTH, device=device).to(dtype)
    y = layers.rms_norm(None, residual, weight[0], 1e-6)
    compare(y, lambda r, w: functional.rms_norm(r, w.shape, w, 1e-6), residual, weight[0])


@pytest.mark.parametrize("width", [1, 1025])
def test_activations(device, dtype, width, poisoned_outputs):
    x = (3 * torch.randn(3, 2 * width, device=device)).to(dtype)
    x[0, 0] = -100
    compare(layers.gelu(x), lambda x: functional.gelu(x, approximate="tanh"), x)
    compare(layers.swiglu(x), lambda x: functional.silu(x[:, :width]) * x[:, width:], x)


@pytest.mark.parametrize("head_size", [16, 80, 128])
@pytest.mark.parametrize("normed", [False, True])
def test_rope(device, dtype, head_size, normed):
    qkv = torch.randn(3, 6 + 2 * 3, head_size, device=device).to(dtype)
    qk_norm = torch.randn(2, head_size, device=device).to(dtype)
    positions = torch.tensor([40, 0, 7], dtype=torch.int32, device=device)
    cos_sin = layers.cos_sin_table(torch.rand(head_size // 2, device=device), 41)

    def formula(x, qk_norm):
        if normed:
            x = functional.rms_norm(x, (head_size,), eps=1e-6) * qk_norm[[0] * 6 + [1] * 3]
        (a, b), (cos, sin) = x.chunk(2, -1), cos_sin[positions, None].to(x.dtype).chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)

    layers.rope(turned := qkv.clone(), 6, positions, cos_sin, qk_norm if normed else None, 1e-6)
    compare(turned[:, :9], formula, qkv[:, :9], qk_norm)
    assert torch.equal(turned[:, 9:], qkv[:, 9:])


@pytest.mark.parametrize("head_size", [17, 64])
def test_the_cache_write_and_the_block_copy(device, dtype, head_size):
    caches = torch.randn(2, 5, 3, 3, head_size, device=device).to(dtype)
    _, k, v = torch.randn(4, 9, head_size, device=device).to(dtype).split(3, dim=1)
    slots = torch.tensor([14, -1, 0, 7], dtype=torch.int32, device=device)
    wanted = caches.clone()
    wanted.flatten(1, 2)[:, [14, 0, 7]] = torch.stack([k, v])[:, [0, 2, 3]]
    layers.write_cache(k, v, *caches, slots)
    assert torch.equal(caches, wanted)

    wanted[:, [1, 3]] = wanted[:, [4, 4]]
    layers.copy_blocks(caches, torch.tensor([[4, 1], [4, 3]], dtype=torch.int32, device=device))
    assert torch.equal(caches, wanted)
