"""`flash_attention` against float64, on the simulator and on a GPU."""

import math

import pytest
import torch

from warpup import flash_attention
from warpup.ops.accuracy import assert_close
from warpup.ops.attention.reference import reference

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


pytestmark = pytest.mark.usefixtures("poisoned_outputs")


def inputs(device, M, N, D=64, *, B=1, heads=2, kv_heads=2, dtype=torch.float16):
    shapes = [(B, heads, M, D), (B, kv_heads, N, D), (B, kv_heads, N, D)]
    return [torch.randn(shape).to(device, dtype) for shape in shapes]


def attend(q, k, v, **options):
    """Run the kernel, and check its output and its log-sum-exp."""
    o, lse = flash_attention(q, k, v, return_lse=True, **options)
    exact, plain = reference(q, k, v, **options), reference(q, k, v, dtype=q.dtype, **options)
    assert (o.dtype, lse.dtype) == (q.dtype, torch.float32)
    assert_close(o, exact[0], plain[0])
    # The kernel's scores are float32 whatever the inputs are, so hold lse to that.
    assert_close(lse, exact[1], reference(q, k, v, dtype=torch.float32, **options)[1])
    return o, lse


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(device, dtype, causal):
    attend(*inputs(device, 150, 150, dtype=dtype), causal=causal)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("M", "N"),
    [(1, 1), (17, 17), (127, 127), (129, 129), (128, 128), (1, 300), (70, 200), (200, 70)],
)
def test_ragged_and_unequal_lengths(device, M, N, causal):
    attend(*inputs(device, M, N), causal=causal)


def test_513_queries_and_1000_keys(device):
    attend(*inputs(device, 513, 1000, heads=1, kv_heads=1), causal=True)


@pytest.mark.parametrize("D", [16, 20, 32, 80, 96, 128, 160, 256])
def test_head_sizes(device, D):
    attend(*inputs(device, 70, 150, D), causal=True)


@pytest.mark.parametrize("D", [80, 256])
def test_float32_head_sizes(device, D):
    attend(*inputs(device, 40, 70, D, dtype=torch.float32))


def test_float32_over_many_keys(device):
    q, k, v = inputs(device, 16, 2048, heads=1, kv_heads=1, dtype=torch.float32)
    attend(q, k, v + 1)


def test_features_past_the_first_64_count(device):
    q, k, v = inputs(device, 40, 40, 128)
    q[..., :64] = k[..., :64] = 0
    o, _ = attend(q, k, v, causal=True)
    assert not torch.allclose(o[:, :, -1], v.mean(dim=2), atol=0.05)


@pytest.mark.parametrize(("heads", "kv_heads"), [(6, 2), (3, 1)])
def test_grouped_heads(device, heads, kv_heads):
    attend(*inputs(device, 40, 90, B=2, heads=heads, kv_heads=kv_heads), causal=True)


@pytest.mark.parametrize("window", [1, 7, 64, 65, 200, 2**40])
@pytest.mark.parametrize(("M", "N"), [(300, 300), (45, 330), (150, 40)])
def test_windows(device, M, N, window):
    attend(*inputs(device, M, N, heads=1, kv_heads=1), causal=True, window=window)


@pytest.mark.parametrize("scale", [0.0, 0.01, 3.0, -3.0])
def test_scales(device, scale):
    attend(*inputs(device, 150, 150), causal=True, scale=scale)


def test_the_causal_mask_aligns_bottom_right(device):
    q, k, v = inputs(device, 2, 5)
    v[:] = torch.arange(5, device=device)[:, None]
    o, _ = attend(torch.zeros_like(q), k, v, causal=True)
    assert o[0, 0, :, 0].tolist() == [1.5, 2.0]


def test_rows_that_see_nothing(device):
    o, lse = attend(*inputs(device, 5, 2), causal=True)
    assert (o[:, :, :3] == 0).all()
    assert (lse[:, :, :3] == -torch.inf).all()
    assert lse[:, :, 3:].isfinite().all()


def test_a_long_run_of_scores_of_minus_infinity(device):
    q, k, v = inputs(device, 1, 4096, heads=1, kv_heads=1)
    q[:], k[:] = 1, 0
    k[:, :, :-2, 0] = -torch.inf
    o, lse = attend(q, k, v)
    torch.testing.assert_close(o[0, 0, 0], v[0, 0, -2:].mean(dim=0))
    assert lse.item() == pytest.approx(math.log(2))


def test_scores_that_would_overflow_exp(device):
    q, k, v = inputs(device, 150, 150)
    attend(q * 20, k * 20, v, causal=True)


def test_nan_beyond_a_view_is_never_read(device):
    q, k, v = inputs(device, 45, 96, 96)
    for x in (k, v):
        x[:, :, 45:] = x[..., 80:] = torch.nan
    attend(q[..., :80], k[:, :, :45, :80], v[:, :, :45, :80], causal=True)


LAYOUTS = {
    "tokens before heads": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "transposed": lambda x: x.transpose(2, 3).contiguous().transpose(2, 3),
    "every other feature": lambda x: x.repeat_interleave(2, dim=3)[..., ::2],
    "broadcast": lambda x: x[:1, :1].expand(x.shape),
    "misaligned": lambda x: torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("which", ["v", "qkv"])
def test_strides(device, which, layout):
    named = zip("qkv", inputs(device, 70, 70, B=2), strict=True)
    attend(*[LAYOUTS[layout](x) if name in which else x for name, x in named], causal=True)


def test_float32_is_not_tf32(device):
    q, k, v = inputs(device, 150, 150, dtype=torch.float32)
    assert (flash_attention(q, k, v) - reference(q, k, v)[0]).abs().max() < 5e-6


@pytest.mark.parametrize(("B", "M", "N"), [(0, 4, 4), (1, 0, 4), (1, 4, 0)])
def test_empty_inputs(device, B, M, N):
    o, lse = flash_attention(*inputs(device, M, N, B=B), return_lse=True)
    assert o.shape == (B, 2, M, 64)
    assert (o == 0).all()
    assert (lse == -torch.inf).all()


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("D", [64, 128, 256])
def test_every_tuned_entry(D, causal):
    attend(*inputs("cuda", 3000, 5000, D, dtype=torch.bfloat16), causal=causal)


@pytest.mark.gpu
def test_more_than_65535_heads():
    attend(*inputs("cuda", 8, 8, 16, B=35_000), causal=True)


@pytest.mark.gpu
@pytest.mark.parametrize("tma", [True, False])
@pytest.mark.parametrize("far", ["heads", "rows"])
def test_offsets_past_2_to_the_31(far, tma):
    pool = torch.empty(2**31 + 2**28, dtype=torch.float16, device="cuda")
    strides = (0, 2**31 + 64, 64, 1) if far == "heads" else (0, 64, 2**24 + 64, 1)
    k = pool.as_strided((1, 2, 130, 64), (2**20, *strides[1:]), 0 if tma else 1)
    q, keys, _ = inputs("cuda", 130, 130)
    attend(q, k.copy_(keys), k, causal=True)


@pytest.mark.gpu
def test_an_output_of_more_than_2_to_the_31_elements():
    q, k, v = inputs("cuda", 1024, 16, heads=1, kv_heads=1)
    o = flash_attention(q.expand(1, 2**15 + 8, 1024, 64), k, v)
    assert_close(o[:, -1:], reference(q, k, v)[0], reference(q, k, v, dtype=q.dtype)[0])
