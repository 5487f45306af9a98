"""The CUDA C++ ladder, and its use by `flash_attention` on a T4."""

from functools import partial

import pytest
import torch

import warpup
from warpup.lessons.swizzles.kernels import KERNELS
from warpup.lessons.tensor_cores.by_hand import by_hand
from warpup.ops.attention.reference import check, random_inputs


@pytest.mark.parametrize("step", list(KERNELS))
@pytest.mark.parametrize(
    ("D", "causal", "lengths"), [(64, False, (1, 129)), (64, True, (17, 128)), (128, True, (131,))]
)
def test_ragged_lengths(device, step, D, causal, lengths, poisoned_outputs):
    for N in lengths:
        q, k, v = random_inputs(1, 2, N, D, device=device)
        check(by_hand(q, k, v, causal=causal, step=KERNELS[step]), q, k, v, causal=causal)


@pytest.mark.parametrize("step", list(KERNELS))
def test_bfloat16_and_the_upper_features(device, step):
    q, k, v = random_inputs(2, 1, 70, 128, dtype=torch.bfloat16, device=device)
    q[..., :64] = k[..., :64] = 0
    if warpup.runtime.target.arch_of(device) == "sm_75":
        with pytest.raises(ValueError, match="needs float16"):
            by_hand(q, k, v, step=KERNELS[step])
    else:
        check(by_hand(q, k, v, scale=0.3, step=KERNELS[step]), q, k, v, scale=0.3)


def test_padding_and_the_swizzle_remove_every_conflict():
    def conflicts(kernel):
        with warpup.simulate("sm_80") as profile:
            by_hand(*random_inputs(1, 1, 64, 64), step=kernel)
        return profile.bank_conflicts

    # Warps, ldmatrix instructions, matrices, and extra wavefronts.
    assert conflicts(KERNELS["ldmatrix"]) == 4 * 32 * 4 * 7
    assert conflicts(KERNELS["ldmatrix"].with_settings(PAD=8)) == 0
    assert [conflicts(KERNELS[step]) for step in ("swizzled", "pipelined", "wide")] == [0, 0, 0]


def test_names_and_comments_do_not_change_the_launch(poisoned_outputs):
    q, k, v = random_inputs(1, 1, 150, 64)
    wide = KERNELS["wide"].source.replace("q_tile", "queries_here")
    swizzled = KERNELS["swizzled"].source + "// No extern __shared__ q_tile yet.\n"
    for source, name in [(wide, "attention_wide"), (swizzled, "attention_swizzled")]:
        check(by_hand(q, k, v, step=warpup.CudaKernel(source, name)), q, k, v)


@pytest.mark.parametrize(
    ("step", "present", "absent"),
    [("tiled", "LDS", "HMMA"), ("mma", "HMMA", "LDSM"), ("swizzled", "LDSM", "LDGSTS")],
)
def test_a_step_has_its_instruction_and_not_the_next(step, present, absent):
    sass = warpup.compile(partial(by_hand, step=KERNELS[step]), *random_inputs(1, 1, 64, 64)).sass
    assert present in sass
    assert absent not in sass


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 1, 8, 32), {}, "head size of 64 or 128; got 32"),
        ((1, 1, 8, 64), {"scale": -1.0}, "positive scale"),
    ],
)
def test_what_the_kernels_lack_is_named(shape, options, message):
    with pytest.raises(ValueError, match=message):
        by_hand(*random_inputs(*shape), **options, step=KERNELS["wide"])


def test_flash_attention_gets_tensor_cores_on_a_t4():
    q, k, v = random_inputs(1, 2, 70, 64)
    assert "HMMA.1688" in warpup.compile(warpup.flash_attention, q, k, v, arch="sm_75").sass
    with warpup.simulate("sm_75"):
        o = warpup.flash_attention(q, k, v.mT.contiguous().mT, causal=True)
    check(o, q, k, v, causal=True)
