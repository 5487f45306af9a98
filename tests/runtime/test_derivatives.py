"""A derivative through a kernel is right or refused."""

import pytest
import torch
from torch.autograd import forward_ad

from warpup import basics, flash_attention, paged_attention
from warpup.ops.paged.reference import random_inputs

ONES = torch.ones(1, 1, 1, 16)
LEAF = ONES.clone().requires_grad_()
PAGED = random_inputs([3], heads=1, kv_heads=1, head_size=16, dtype=ONES.dtype)
CALLS = {
    "flash_attention": lambda x: flash_attention(ONES, ONES, x),
    "with a gradient": lambda x: flash_attention(LEAF, ONES, x),
    "vector_add": lambda x: basics.vector_add(ONES.flatten(), x.flatten()),
    "paged_attention": lambda x: paged_attention(x[0], *PAGED[1:]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_tangent_is_refused(call):
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="has a tangent"):
        call(forward_ad.make_dual(ONES, ONES))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
def test_a_transform_is_refused_by_name(call, transform):
    with pytest.raises(NotImplementedError, match=r"torch\.func|no backward pass"):
        transform(call)(ONES)


def test_a_constant_may_pass_through_a_kernel_beside_a_tangent():
    with forward_ad.dual_level():
        result = flash_attention(ONES, ONES, 3 * ONES) * forward_ad.make_dual(ONES, ONES)
        assert torch.equal(forward_ad.unpack_dual(result).tangent, 3 * ONES)
