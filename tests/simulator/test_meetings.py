"""Lanes meet at a shuffle, vote or `__syncwarp` from any branch, and a bad mask is a fault."""

import pytest
import torch

from warpup import CudaKernel, KernelFault

LANES = torch.arange(64) % 32


def run(body, device="cpu"):
    source = f"""__global__ void k(int* o, int zero, int one) {{
        __shared__ int s[64]; int t = threadIdx.x, lane = t % 32, v = lane + 100;
        {body} }}"""
    o = torch.zeros(64, dtype=torch.int32, device=device)
    CudaKernel(source, "k")[1, 64](o, 0, 1)
    return o.cpu()


def on_both_sides(call):
    return f"if (lane < 16) o[t] = {call} + zero; else o[t] = {call} * one;"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (on_both_sides("__shfl_xor_sync(~0u, v, 16)"), (LANES ^ 16) + 100),
        (on_both_sides("__ballot_sync(~0u, true)"), LANES * 0 - 1),
        (on_both_sides("(s[t] = v, __syncwarp(), s[t ^ 16])"), (LANES ^ 16) + 100),
        ("if (lane < 16) o[t] = __shfl_sync(0xffff, v, 3); __syncthreads();", (LANES < 16) * 103),
        ("if (lane >= 4) return; o[t] = __ballot_sync(~0u, true);", (LANES < 4) * 15),
        (  # the halves come to their first full mask after different numbers of turns
            "for (int i = 0; i < one + lane / 16; i++) v += __any_sync(0xffffu << (lane & 16), 1);"
            "o[t] = __shfl_xor_sync(~0u, v, 16);",
            (LANES ^ 16) + 101 + (LANES < 16),
        ),
    ],
)
def test_lanes_meet(device, body, expected):
    assert run(body, device).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("o[t] = __shfl_sync(0x1, v, 3);", "lane 1 runs shfl.* 0x00000001, which leaves it out"),
        ("__syncwarp(0xffff);", "lane 16 runs bar.warp.sync"),
        ("if (lane < 16) v = __shfl_sync(~0u, v, 3); __syncthreads(); o[t] = v;", "for lane 16"),
        ("o[t] = lane < 8 ? __shfl_sync(~0u, v, 3) : __ballot_sync(~0u, v > one);", "never comes"),
        ("o[t] = __shfl_sync(lane ? ~0u : 3u, v, 1);", "never comes to one with the same mask"),
    ],
)
def test_a_bad_mask_is_a_fault(body, message):
    with pytest.raises(KernelFault, match=f"Bad mask.*{message}"):
        run(body)
