"""The fragments that the widget draws, against what the instructions do."""

import re
from pathlib import Path

import pytest
import torch

import warpup
from warpup.lessons.swizzles.kernels import KERNELS
from warpup.lessons.tensor_cores.by_hand import by_hand
from warpup.lessons.tensor_cores.cells import step_counts, step_table
from warpup.lessons.tensor_cores.widgets.fragments import VIEWS, Fragments
from warpup.ops.attention.reference import random_inputs

# These call the attention kernel's own functions, on registers that come straight from memory.
PROBES = """
template <class R> __device__ auto& own(const void* all) { return ((R(*)[4])all)[threadIdx.x]; }

__global__ void m16n8k16(const T* a, const uint2* b, float* c) {
    mma(own<float>(c), own<unsigned>(a), b[threadIdx.x].x, b[threadIdx.x].y);
}

__global__ void m16n8k8(const uint2* a, const T* b, float* all) {
    auto& c = own<float>(all);
    asm("mma.sync.aligned.m16n8k8.row.col" TYPES
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[threadIdx.x].x), "r"(a[threadIdx.x].y), "r"(((unsigned*)b)[threadIdx.x]));
}

__global__ void chain(const float* left, const float* right, T* a) {
    to_operand(own<unsigned>(a), own<float>(left), own<float>(right));
}

__global__ void load(const uint4* x, const int* pieces, T* b, int trans) {
    __shared__ uint4 tile[32];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    if (trans) ldmatrix_trans(own<unsigned>(b), (const T*)(tile + pieces[threadIdx.x]));
    else ldmatrix(own<unsigned>(b), (const T*)(tile + pieces[threadIdx.x]));
}
"""


def launch(name, *arguments):
    warpup.CudaKernel(KERNELS["ldmatrix"].source + PROBES, name)[1, 32](*arguments)


def places(panel):
    """The panel's (row, column), in order of lane, register, and place in the register."""
    cells = [(cell, i, j) for i, row in enumerate(panel.cells) for j, cell in enumerate(row)]
    return [(i, j) for _, i, j in sorted(cells)]


def dealt(panel, matrix):
    return matrix[tuple(zip(*places(panel), strict=True))]


def whole_numbers(panel, device, dtype):
    return torch.randint(-9, 10, (len(panel.cells), len(panel.cells[0]))).to(device, dtype)


@pytest.mark.parametrize("view", ["m16n8k16", "m16n8k8"])
def test_matrices_that_are_dealt_as_drawn_are_multiplied(view, device):
    panels = VIEWS[view]
    types = (torch.float16, torch.float16, torch.float32)
    a, b, c = (whole_numbers(p, device, dtype) for p, dtype in zip(panels, types, strict=True))
    registers = [dealt(panel, x) for panel, x in zip(panels, (a, b, c), strict=True)]
    launch(view, *registers)
    assert registers[2].equal(dealt(panels[2], a.float() @ b.float() + c))


def test_two_results_are_the_next_left_operand(device):
    left, right, operand = VIEWS["scores to weights"]
    s = torch.arange(256.0, device=device).view(16, 16)
    a = torch.empty(256, dtype=torch.float16, device=device)
    launch("chain", dealt(left, s[:, :8]), dealt(right, s[:, 8:]), a)
    assert a.equal(dealt(operand, s.half()))


@pytest.mark.parametrize("view", ["ldmatrix", "ldmatrix.trans"])
def test_lanes_that_point_as_drawn_receive_as_drawn(view, device):
    points, receives = VIEWS[view]
    tile = torch.arange(256, dtype=torch.float16, device=device).view(16, 16)
    pieces = torch.tensor([2 * key + piece for key, piece in places(points)], dtype=torch.int32)
    b = torch.empty(256, dtype=torch.float16, device=device)
    launch("load", tile, pieces.to(device), b, int("trans" in view))
    assert b.equal(dealt(receives, tile))


def test_the_attention_kernel_points_as_drawn():
    with warpup.simulate("sm_80") as profile:
        by_hand(*random_inputs(1, 1, 64, 64), step=KERNELS["ldmatrix"])
    seen = set()
    for site in (site for site in profile.sites if site.opcode.startswith("ldmatrix")):
        view = "ldmatrix.trans" if "trans" in site.opcode else "ldmatrix"
        offsets = [address - site.worst_addresses[0] for address in site.worst_addresses]
        assert offsets == [128 * key + 16 * piece for key, piece in places(VIEWS[view][0])]
        seen.add(view)
    assert len(seen) == 2


def test_exchanging_the_registers_of_a_exchanges_the_halves_of_the_result(says):
    page = "chapters/attention/tensor-cores"
    says(page, "Try exchanging `a[0]` and `a[1]` in the last line of the `asm`.")
    says(page, "the two halves of `s` change places")
    text = (Path(__file__).parents[3] / f"{page}.md").read_text()
    source = re.search(r"%%cuda\n(.*?)```", text, re.S)[1]
    exchanged = source.replace('"r"(a[0]), "r"(a[1])', '"r"(a[1]), "r"(a[0])')
    q, k = torch.randint(-9, 10, (24, 8)).half().split([16, 8])
    s = torch.empty(16, 8)
    warpup.CudaKernel(exchanged, "one_mma")[1, 32](q, k, s)
    assert s.roll(8, dims=0).equal(q.float() @ k.float().T)


def test_an_unknown_view_is_refused():
    with pytest.raises(ValueError, match=r"The views are m16n8k16, .* got wgmma"):
        Fragments("ldmatrix", "wgmma")


@pytest.mark.parametrize("step", list(KERNELS)[:4])
def test_the_table_scales_every_step_to_16_queries_and_64_keys(step):
    counts = step_counts(KERNELS[step])
    products = 2 * 16 * 64 * 64
    if step in ("scalar", "tiled"):
        assert products / 32 < counts["float arithmetic"] < 2 * products / 32
        assert counts["LDG, LDGSTS"] + counts["load wavefronts"] == products / 32
    else:
        assert counts["HMMA"] == products / (16 * 8 * 16)
        assert counts["load wavefronts"] == 8 * (2 * 64 * 64 * 2) / 128


def test_the_table_takes_a_card_and_constants():
    text = step_table(KERNELS["ldmatrix"], arch="sm_75", D=128).text
    assert "HMMA | 256\n" in text
