"""Hopper's asynchronous instructions: right answers, and a fault for each missing hand-over."""

# ruff: noqa: E501

import pytest
import torch

import warpup
from warpup import CudaKernel, KernelFault
from warpup.runtime.tensor_maps import TensorMap

HEAD = """#define BF16 0
#include "ops/attention/instructions.cuh"
#define ASM(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
"""

GROUPS = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;\n"

# y = x w^T, with 64 columns of x a turn. w reaches shared memory by ordinary stores.
PRODUCT = """__global__ void __launch_bounds__(256, 1) k(MAP x, MAP y, const T* w, int turns) {
    __shared__ alignas(1024) T ring[2][64 * 64], weights[64 * 64], out[64 * 64];
    __shared__ Barrier full[2], empty[2];
    int t = threadIdx.x;
    if (t < 2) full[t].init(1), empty[t].init(1);
    for (int i = t; i < 4096; i += 256) weights[i ^ (i / 64 % 8 * 8)] = w[i];
    fence_for_tma(); // weights
    __syncthreads();
    if (t == 128) for (int n = 0; n < turns; n++) {
        empty[n % 2].wait(n / 2 - 1);
        full[n % 2].arrive_and_expect(sizeof(ring[0]));
        tma_load(ring[n % 2], x, 0, 0, 0, 64 * n, full[n % 2]);
    }
    if (t >= 128) return;
    float c[8][4] = {};
    for (int n = 0; n < turns; n++) {
        full[n % 2].wait(n / 2);
        wgmma_begin();
        for (int i = 0; i < 4; i++)
            wgmma(c, descriptor(ring[n % 2], 0) + 2 * i, descriptor(weights, 0) + 2 * i, true);
        wgmma_commit();
        wgmma_wait<0>(c);
        if (t == 0) empty[n % 2].arrive();
    }
    for (int j = 0; j < 8; j++) for (int r = 0; r < 2; r++) {
        int row = t / 32 * 16 + t % 32 / 4 + 8 * r;
        *(unsigned*)&out[row * 64 + (j ^ row % 8) * 8 + t % 4 * 2] = pack(c[j][2 * r], c[j][2 * r + 1]);
    }
    fence_for_tma(); // out
    ASM("bar.sync 1, 128;", );
    if (t == 0) {
        tma_store(out, y, 0, 0, 0, 0);
        wait_for_stores();
    }
}"""


def multiply(source, device="cpu", turns=5):
    x = torch.randint(-2, 3, (1, 1, 50, 64 * turns - 8), device=device).half()
    w = torch.randint(-2, 3, (64, 64), device=device).half()
    y = torch.zeros(1, 1, 50, 64, dtype=torch.half, device=device)
    CudaKernel(HEAD + source, "k")[1, 256](TensorMap(x, 64), TensorMap(y, 64), w, turns)
    return y, torch.nn.functional.pad(x, (0, 8)).view(50, turns, 64).sum(1) @ w.T


def test_a_pipeline(hopper):
    y, expected = multiply(PRODUCT, hopper)
    assert y[0, 0].equal(expected)


BUGS = {  # what is changed, to what, the report, and words from the two lines that it names
    "no wait for the copy": ("full[n % 2].wait(n / 2);", "", "nothing wrote|Unfinished copy", None),
    "the wrong parity": ("wait(n / 2);", "wait(n / 2 + 1);", "Deadlock|nothing wrote|Unfinished", None),
    "a parity that never flips": ("wait(n / 2);", "wait(0);", "Deadlock|Unfinished|too soon", None),
    "the producer's parity": ("wait(n / 2 - 1)", "wait(n / 2)", r"phase 0 of .*`empty\[0\]", None),
    "no wait for room": ("empty[n % 2].wait(n / 2 - 1);", "", "Unfinished copy", "tma_load tma_load"),
    "released early": (
        "wgmma_wait<0>(c);\n        if (t == 0) empty[n % 2].arrive();",
        "if (t == 0) empty[n % 2].arrive();\n        wgmma_wait<0>(c);",
        "Overwritten too soon",
        "tma_load wgmma(",
    ),
    "too many bytes": (
        "sizeof(ring[0])",
        "sizeof(ring)",
        r"(?s)Deadlock.*`full\[0\].*lacks 8,192 bytes, and was last signalled on line 15",
        None,
    ),
    "too few bytes": ("sizeof(ring[0])", "64 * 64", "(?s)Deadlock.*4,096 bytes more", None),
    "no commit": ("wgmma_commit();", "", "Overwritten too soon", "tma_load wgmma("),
    "no wgmma.fence": ("wgmma_begin();", "", "Missing wgmma.fence", None),
    "two waits": (
        "wgmma_wait<0>(c);",
        'if (t < 32) ASM("wgmma.wait_group.sync.aligned 1;", );\n        wgmma_wait<0>(c);',
        "Divergent warpgroup",
        None,
    ),
    "no fence for wgmma": ("fence_for_tma(); // weights", "", "Missing proxy", "wgmma( weights[i"),
    "no fence for the store": ("fence_for_tma(); // out", "", "Missing proxy", "tma_store &out["),
    "no barrier for the store": ('ASM("bar.sync 1, 128;", );', "", "Race in shared", "tma_store &out["),
    "no wait for the store": ("wait_for_stores();", "", "block may end", None),
    "stored over": ("wait_for_stores();", "out[0] = 0; wait_for_stores();", "too soon", "out[0] tma_s"),
}  # fmt: skip


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_a_fault(bug):
    old, new, message, words = BUGS[bug]
    assert old in PRODUCT
    with warpup.simulate("sm_90"), pytest.raises(KernelFault, match=message) as caught:
        multiply(PRODUCT.replace(old, new))
    if words:
        mine, theirs = words.split()
        assert mine in caught.value.line.text
        assert theirs in caught.value.rival.text


def test_an_accumulator_read_before_its_wait_names_both_lines():
    source = PRODUCT.replace("wgmma_wait<0>(c);", "wgmma_wait<1>(c);")
    with warpup.simulate("sm_90"), pytest.raises(KernelFault, match="uses a result") as caught:
        multiply(source, turns=1)
    assert "pack(" in caught.value.line.text
    assert "wgmma(c" in caught.value.rival.text


def test_a_register_operand_may_not_change_while_it_is_read():
    source = """__global__ void k(float* y, int turns) {
        __shared__ alignas(1024) T b[64 * 64];
        for (int i = threadIdx.x; i < 4096; i += 128) b[i] = 1;
        fence_for_tma(); __syncthreads();
        float c[8][4] = {};
        _Pragma("unroll 1") for (int n = 0; n < turns; n++) {
            unsigned one = pack(y[128 + n], 0), a[4] = {one, one, one, one};
            wgmma_begin(); wgmma(c, a, descriptor(b, 128 * 16)); wgmma_commit();
            wgmma_wait<LEFT>(c);
        }
        wgmma_wait<0>(c); y[threadIdx.x] = c[0][0]; }"""
    y = torch.arange(131.0) - 127
    with warpup.simulate("sm_90"):
        CudaKernel(HEAD + source, "k", {"LEFT": 0})[1, 128](y, 3)
        assert y[:128].eq(8 * 6).all()
        with pytest.raises(KernelFault, match="changes a register operand"):
            CudaKernel(HEAD + source, "k", {"LEFT": 1})[1, 128](y, 3)


def test_registers_that_nobody_gives_up_are_a_deadlock():
    source = """__global__ void __launch_bounds__(384, 1) k(float* y) {
        if (threadIdx.x < 128) keep_registers<KEPT>(); else take_registers<240>();
        y[threadIdx.x] = 1; }"""
    y = torch.zeros(384)
    with warpup.simulate("sm_90"):
        CudaKernel(HEAD + source, "k", {"KEPT": 24})[1, 384](y)
        assert y.eq(1).all()
        with pytest.raises(KernelFault, match="setmaxnreg waits for registers"):
            CudaKernel(HEAD + source, "k", {"KEPT": 40})[1, 384](y)


RING = (
    GROUPS
    + """__global__ void __cluster_dims__(2, 2, 1) k(int* y) {
    __shared__ int mine[64], total; cg::cluster_group cluster = cg::this_cluster();
    int t = threadIdx.x, b = blockIdx.y * gridDim.x + blockIdx.x, rank = cluster.block_rank();
    mine[t] = 100 * b + t; total = 0;
    cluster.sync(); // first
    y[65 * b + t] = cluster.map_shared_rank(mine, (rank + 1) % cluster.num_blocks())[t];
    atomicAdd(cluster.map_shared_rank(&total, 0), b);
    cluster.sync(); // last
    if (t == 0) y[65 * b + 64] = FINAL; }"""
)


def test_a_cluster_shares_its_memory(hopper):
    y = torch.zeros(8, 65, dtype=torch.int32, device=hopper)
    CudaKernel(HEAD + RING, "k", {"FINAL": "total"})[(4, 2), 64](y)
    assert y[:, 5].tolist() == [100 * b + 5 for b in (1, 4, 3, 6, 5, 0, 7, 2)]
    assert y[:, 64].tolist() == [64 * 10, 0, 64 * 18, 0, 0, 0, 0, 0]
    with pytest.raises(ValueError, match=r"clusters of \(2, 2, 1\) blocks, which do not divide"):
        CudaKernel(HEAD + RING, "k", {"FINAL": "total"})[(4, 1), 64](y)


@pytest.mark.parametrize(
    ("gone", "final", "message"),
    [
        ("first", 0, "not started"),
        ("last", 0, "ended too soon"),
        ("last", "total", "whole cluster|Race"),
    ],
)
def test_a_cluster_needs_both_its_barriers(gone, final, message):
    source = RING.replace(f"cluster.sync(); // {gone}", "__syncthreads();")
    with warpup.simulate("sm_90"), pytest.raises(KernelFault, match=message):
        CudaKernel(HEAD + source, "k", {"FINAL": final})[(2, 2), 64](torch.zeros(260).int())


MULTICAST = (
    GROUPS
    + """__global__ void __cluster_dims__(2, 1, 1) k(MAP x, int* y) {
    __shared__ alignas(128) int tile[2][4][8], sent[8], got[8]; __shared__ alignas(16) int small[4];
    __shared__ Barrier full, back;
    int t = threadIdx.x, rank = cg::this_cluster().block_rank(); unsigned there, counter;
    if (t == 0) full.init(1), back.init(1);
    cg::this_cluster().sync();
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(counter) : "r"(address(&back)), "r"(1 - rank));
    if (t == 0) {
        full.arrive_and_expect(sizeof(tile));
        back.arrive_and_expect(sizeof(got) + sizeof(small));
        ASM("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
            ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;", "r"(address(tile[rank])), "l"(&x),
            "r"(0), "r"(4 * blockIdx.x), "r"(address(&full)), "h"((short)3));
    }
    full.wait(0);
    if (t < 8) sent[t] = tile[0][0][t] + tile[1][3][t] + rank;
    fence_for_tma(); __syncthreads();
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(address(t ? small : got)), "r"(1 - rank));
    if (t == 0) ASM("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
                    " [%0], [%1], 32, [%2];", "r"(there), "r"(address(sent)), "r"(counter));
    if (t > 0 && t < 5) ASM("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];",
                            "r"(there + 4 * t - 4), "r"(1000 * t), "r"(counter));
    back.wait(0);
    if (t < 8) y[8 * blockIdx.x + t] = got[t] + small[t % 4];
    cg::this_cluster().sync(); }"""
)


def test_multicast_and_copies_between_blocks(hopper):
    x = torch.arange(128, dtype=torch.int32, device=hopper).view(16, 8)
    y = torch.zeros(4, 8, dtype=torch.int32, device=hopper)
    CudaKernel(HEAD + MULTICAST, "k")[4, 32](TensorMap(x, 4, 32, swizzled=False), y)
    sums = (x[::8] + x[7::8]).repeat_interleave(2, 0).cpu() + torch.tensor([[1], [0], [1], [0]])
    assert y.cpu().equal((sums + torch.tensor([1000, 2000, 3000, 4000] * 2)).int())


def test_a_dependent_launch_may_load_only_what_the_last_did_not_store(hopper):
    source = """__global__ void k(const float* x, const float* w, float* y) {
        float weight = __ldcg(&w[threadIdx.x]);
        asm volatile("griddepcontrol.wait;" ::: "memory");
        asm volatile("griddepcontrol.launch_dependents;");
        y[threadIdx.x] = weight * __ldcg(&x[threadIdx.x]); }"""
    kernel, w = CudaKernel(source, "k"), torch.full((32,), 2.0, device=hopper)
    x = torch.ones(11, 32, device=hopper)
    for turn in range(10):
        kernel[1, 32](x[turn], w, x[turn + 1])
    assert x[10].eq(1024).all()
    if hopper.type == "cpu":
        with pytest.raises(KernelFault, match=r"Too early: this thread loads from `w`") as caught:
            kernel[1, 32](w, x[10], x[0])
        assert (caught.value.line.number, caught.value.rival.number) == (2, 5)


def test_a_bulk_store_counts_as_written_and_stops_at_the_edges():
    source = """__global__ void k(MAP y) { __shared__ alignas(1024) T tile[16 * 64];
        for (int i = threadIdx.x; i < 1024; i += 32) tile[i] = 1;
        fence_for_tma(); __syncwarp();
        if (threadIdx.x == 0) tma_store(tile, y, 0, 0, 10, 0), wait_for_stores(); }"""
    y = torch.zeros(1, 1, 20, 72, dtype=torch.half)
    with warpup.simulate("sm_90") as profile:
        CudaKernel(HEAD + source, "k")[1, 32](TensorMap(y, 16))
    assert y.sum() == 10 * 64
    assert profile.unwritten(y).equal(y == 0)
    assert profile.global_store_sectors == 10 * 4 + 5  # every other row starts within a sector


def test_what_a_bulk_store_clips_need_not_be_written():
    source = """__global__ void k(MAP y, int rows) { __shared__ alignas(1024) T tile[16 * 64];
        for (int i = threadIdx.x; i < rows * 64; i += 32) tile[i] = 1;
        fence_for_tma(); __syncwarp();
        if (threadIdx.x < 2) tma_store(tile, y, 0, 0, 10 + 16 * threadIdx.x, 0), wait_for_stores(); }"""
    y = torch.zeros(1, 1, 20, 64, dtype=torch.half)
    store = CudaKernel(HEAD + source, "k")[1, 32]
    with warpup.simulate("sm_90"):
        store(TensorMap(y, 16), 10)
        assert y.sum() == 10 * 64
        with pytest.raises(KernelFault, match="nothing wrote"):
            store(TensorMap(y, 16), 9)


def test_lanes_that_arrive_at_several_blocks_in_one_instruction_speak_as_one(hopper):
    source = """__global__ void __cluster_dims__(2, 1, 1) k(int* y) {
        __shared__ Barrier empty; int t = threadIdx.x; unsigned there;
        if (t == 0) empty.init(2);
        cg::this_cluster().sync();
        asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(address(&empty)), "r"(t % 2));
        for (int n = 0; n < 2; n++) {
            if (t < 2) ASM("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];", "r"(there));
            if (n == 0 && WAIT) empty.wait(0);
            __syncwarp();
        }
        cg::this_cluster().sync();
        y[blockIdx.x] = 1; }"""
    y = torch.zeros(2, dtype=torch.int32, device=hopper)
    CudaKernel(HEAD + GROUPS + source, "k", {"WAIT": 1})[2, 32](y)
    assert y.tolist() == [1, 1]
    if hopper.type == "cpu":
        with pytest.raises(KernelFault, match="Early arrival"):
            CudaKernel(HEAD + GROUPS + source, "k", {"WAIT": 0})[2, 32](y)
