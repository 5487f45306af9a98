"""A reader's own kernels on the roofline."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import warpup
from warpup.lessons.hopper import exercises
from warpup.measure import own_kernels
from warpup.measure.kernel_counts import lane_flops
from warpup.notebook.exercises.kinds import find
from warpup.notebook.exercises.marking import define
from warpup.notebook.roofline_display import roofline_output
from warpup.runtime.target import Work
from warpup.runtime.tensor_maps import TensorMap

SOURCE = """
__device__ int calls;
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
__global__ void total(const float* x, float* sum) { atomicAdd(sum, x[threadIdx.x]); }
__global__ void append(int* count, int* list) { list[atomicAdd(count, 1)] = 1; }
__global__ void tally(float* x) { x[0] = atomicAdd(&calls, 1); }
__global__ void chat(float* x) { printf("%f", x[0]); }
__global__ void wave(float* x) { x[0] = sinf(x[0]); }
__global__ void follow(long long* table) { *(float*)table[0] += 1; }
"""
KERNELS = {
    name: warpup.CudaKernel(SOURCE, name)
    for name in ("saxpy", "total", "append", "tally", "chat", "wave", "follow")
}
saxpy = KERNELS["saxpy"]


@triton.jit
def product(a_ptr, b_ptr, c_ptr, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(c_ptr + at, tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at)))


def work_of(launch, *arguments):
    work = Work("mine", again=launch, arguments=arguments)
    return work, own_kernels.captured(work, "sm_100")


def test_a_cuda_kernel_is_counted_and_changes_its_output_once(device):
    x, y = torch.ones(1000, device=device), torch.zeros(1000, device=device)
    result = warpup.roofline(lambda: [saxpy[4, 256](2.0, x, y, 1000) for _ in range(2)])
    assert y.eq(4).all()
    (op,) = result.operators
    assert (op.calls, op.flops, op.bytes, op.dtype) == (2, 2000, 12_000, "float32")
    assert result.bound(op) == "memory"
    assert "saxpy: executed FLOPs and distinct bytes, counted by the simulator" in str(result)
    assert bool(op.samples) == (device.type == "cuda")
    assert "<title>0. saxpy</title>" in result.svg()


@pytest.mark.parametrize(
    ("dtype", "roof"),
    [(torch.half, "float16"), (torch.bfloat16, "bfloat16"), (torch.float, "tf32")],
)
def test_a_triton_product_is_counted_by_its_units(place, dtype, roof):
    a, b = torch.randn(2, 32, 32, device=place).to(dtype)
    c = torch.zeros(32, 32, device=place)
    result = warpup.roofline(product[(1,)], a, b, c, N=32)
    (op,) = result.operators
    assert op.arithmetic == {f"{roof} on tensor cores": 2 * 32**3}
    assert (op.dtype, op.bytes) == (roof, a.nbytes + b.nbytes + c.nbytes)
    assert result.bound(op) == "memory"
    assert bool(op.samples) == (place == "cuda")


def test_hoppers_products_and_copies_are_counted():
    @triton.jit
    def tiles(a, b, c):
        c.store([0, 0], tl.dot(a.load([0, 0]), b.load([0, 0])).to(tl.float16))

    matrices = torch.randn(3, 64, 64).half()
    descriptors = [TensorDescriptor.from_tensor(matrix, [64, 64]) for matrix in matrices]
    with warpup.simulate("sm_90"):
        result = warpup.roofline(tiles[(1,)], *descriptors)
    assert "wgmma" in result.output.asm["ptx"]
    assert "cp.async.bulk" in result.output.asm["ptx"]
    assert (result.flops, result.bytes) == (2 * 64**3, matrices.nbytes)

    work = Work("tiles", again=tiles[(1,)], arguments=tuple(descriptors))
    counts, _ = own_kernels.count_on_copies(work, own_kernels.captured(work, "sm_90"))
    assert (counts.arithmetic.total(), counts.bytes) == (result.flops, result.bytes)


def test_an_autotuners_trials_have_no_rows(place, monkeypatch):
    if place == "cpu":  # a bare launch would otherwise go to the GPU, if there is one
        monkeypatch.setenv("WARPUP_SIMULATE", "sm_80")
    tuned = triton.autotune([triton.Config({}, num_warps=n) for n in (4, 2)], key=[])(product)
    a, b, c = torch.randn(3, 32, 32, device=place)
    (op,) = warpup.roofline(tuned[(1,)], a, b, c, 32).operators
    assert (op.name, op.calls, op.flops) == ("product", 1, 2 * 32**3)


def test_an_atomic_reads_and_writes(place):
    x, out = torch.ones(64, device=place), torch.zeros(1, device=place)
    result = warpup.roofline(KERNELS["total"][1, 64], x, out)
    assert (result.flops, result.bytes, out.item()) == (64, 256 + 2 * 32, 64)


def test_a_counter_starts_afresh_at_each_repetition(place):
    count, found = (torch.zeros(n, dtype=torch.int32, device=place) for n in (1, 32))
    warpup.roofline(KERNELS["append"][1, 32], count, found)
    assert count.item() == found.sum() == 32


@pytest.mark.parametrize(
    ("opcode", "expected"),
    [
        ("fma.rn.f16x2", ("float16", 4)),
        ("ex2.approx.ftz.f32", ("float32", 1)),
        ("red.global.add.v4.f32", ("float32", 4)),
        ("mad.lo.s32", ("", 0)),
        ("cvt.rn.f16.f32", ("", 0)),
        ("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", ("", 0)),
        ("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32", ("float8 on tensor cores", 256)),
        ("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32", ("float16 on tensor cores", 256)),
        ("wmma.load.a.sync.aligned.row.m16n16k16.f16", ("", 0)),
    ],
)
def test_the_flops_of_an_instruction(opcode, expected):
    assert lane_flops(opcode) == expected


def test_nothing_of_a_simulated_kernel_passes_for_a_measurement(tmp_path):
    x, y = torch.ones(2, 1024)
    with warpup.simulate("sm_75") as profile:
        result = warpup.roofline(saxpy[4, 256], 2.0, x, y, 1024)
    assert result.bytes == profile.unique_bytes
    assert result.table[["floor_ms", "ms", "tflops", "gbs", "of_roof"]].isna().all(axis=None)
    assert "Not measured. The dashed roofs are those of the T4's datasheet" in str(result)
    *roofs, ring = result.plot().lines
    assert {roof.get_linestyle() for roof in roofs} == {"--"}
    assert ring.get_fillstyle() == "none"
    assert ring.get_xydata()[0] == pytest.approx([1 / 6, 0.320 / 6])
    assert "T4 datasheet" in roofline_output(result).body
    result.save(tmp_path / "plot.svg")
    assert "not a measured speed" in (tmp_path / "plot.svg").read_text()


def test_stated_counts_come_first(device):
    x, y = torch.ones(2, 1024, device=device)

    def launches():
        with warpup.stated_work(flops=1e6):
            saxpy[4, 256](2.0, x, y, 1024)
        with warpup.stated_work(flops=5, bytes=7, dtype=torch.half):
            saxpy[4, 256](2.0, x, y, 1024)
        saxpy[4, 256](2.0, x, y, 1024)

    result = warpup.roofline(launches)
    found = [(op.flops, op.bytes, op.dtype) for op in result.operators]
    assert found == [(10**6, 12_288, "float32"), (5, 7, "float16"), (2048, 12_288, "float32")]
    assert "Stated. saxpy: its FLOPs and bytes" in str(result)
    with pytest.raises(ValueError, match="flops must be a number"), warpup.stated_work(flops=-1):
        pass


def test_a_launch_for_a_newer_card_is_counted_on_copies(monkeypatch):
    x, y = torch.ones(2, 1024)
    work, launch = work_of(saxpy[4, 256], 2.0, x, y, 1024)
    counts, arch = own_kernels.count_on_copies(work, launch)
    assert (counts.arithmetic, counts.bytes, arch) == ({"float32": 2048}, 12_288, "sm_90")
    assert y.eq(1).all()
    with pytest.raises(own_kernels.NoCount, match=r"could not run it as sm_90 \(Out of bounds"):
        own_kernels.count_on_copies(*work_of(saxpy[5, 256], 2.0, x, y, 1025))
    monkeypatch.setattr(own_kernels, "MAX_STEPS", 5000)
    with pytest.raises(own_kernels.NoCount, match="too large"):
        own_kernels.count_on_copies(work, launch)


def panels(device, depth=80):
    """A product with TMA and wgmma, whose second panel is cut short by the tensors' edge."""
    exercise = find(exercises, "three-waits")
    a, b, c = (torch.randn(1, 1, 64, n, device=device).half() for n in (depth, depth, 64))
    maps = TensorMap(a, 64), TensorMap(b, 64), TensorMap(c, 64, swizzled=False)
    return define(exercise, exercise.source.solution)[1, 128], *maps, 2


PANELS = {"float16 on tensor cores": 2 * 64 * 64 * 128}, 2 * 64 * (80 + 80 + 64)


def test_a_tensor_map_stands_for_its_tensor():
    def on_hopper(launch, *arguments):
        work = Work("mine", again=launch, arguments=arguments)
        return work, own_kernels.captured(work, "sm_90")

    (work, launch), (_, same), (_, deeper) = (on_hopper(*panels("cpu", n)) for n in (80, 80, 96))
    before = work.arguments[2].tensor.clone()
    counts, _ = own_kernels.count_on_copies(work, launch)
    assert (counts.arithmetic, counts.bytes) == PANELS
    assert work.arguments[2].tensor.equal(before)
    assert own_kernels.signature(launch) == own_kernels.signature(same)
    assert own_kernels.signature(launch) != own_kernels.signature(deeper)
    assert not own_kernels.why_not_repeated(work, launch)


@pytest.mark.gpu
def test_a_kernel_with_tensor_maps_is_counted_and_timed():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    result = warpup.roofline(*panels("cuda"))
    assert (result.operators[0].arithmetic, result.bytes) == PANELS
    assert result.ms > 0


def test_copies_share_memory_as_their_originals_do():
    x = torch.arange(6.0).view(2, 3)
    copies = own_kernels.Copies([x.T, (x[1], 5)], x.device)
    turned, (row, five) = copies.arguments
    row.zero_()
    assert (turned.tolist(), five, x.sum()) == ([[0, 0], [1, 0], [2, 0]], 5, 15)
    copies.restore()
    assert turned.equal(x.T)


@pytest.mark.parametrize(
    ("name", "why"), [("wave", ""), ("tally", "__device__"), ("chat", "prints"), ("follow", "addr")]
)
def test_a_launch_with_effects_beyond_its_tensors_is_not_repeated(name, why):
    x = torch.tensor([2**40]) if name == "follow" else torch.ones(1)
    reason = own_kernels.why_not_repeated(*work_of(KERNELS[name][1, 1], x))
    assert why in reason
    assert bool(why) == bool(reason)


@pytest.mark.gpu
def test_a_large_launch_is_timed_and_says_why_it_has_no_count():
    x, y = torch.ones(2, 2**24, device="cuda")
    result = warpup.roofline(saxpy[2**16, 256], 2.0, x, y, 2**24)
    assert "too large" in result.uncounted[0]
    assert result.ms > 0
    assert y.eq(3).all()
