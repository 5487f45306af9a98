"""A launch that has been checked before is quick, and loses no check."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context

import numpy as np
import pytest
import torch
from cuda.bindings import driver

import warpup
from warpup import CudaKernel, TensorMap
from warpup.runtime import plans
from warpup.runtime.counters import counters
from warpup.runtime.target import Capture, observing, using

SCALE = """
__global__ void __launch_bounds__(64) scale(const float* x, float* y, float by, short n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x ? by * x[i] : by;
}"""
MIXED = """#include <cuda_bf16.h>
struct Source { const float* x; int at; };
__global__ void mixed(double* y, bool a, unsigned long long b, __nv_bfloat16 c, Source d) {
    y[0] = a; y[1] = b; y[2] = (float)c; y[3] = d.x[d.at];
}"""
# The last block to arrive counts the launch, and leaves the counter at zero.
LAST = """__global__ void last(unsigned* counter, int* launches) {
    if (atomicInc(counter, gridDim.x - 1) == gridDim.x - 1) atomicAdd(launches, 1);
}"""
ON_HOPPER = """#include <cuda.h>
__global__ void __cluster_dims__(2) pairs(int* y) { y[blockIdx.x] = 1; }
__global__ void waits(int* y) { asm volatile("griddepcontrol.wait;" ::: "memory"); y[0] = 1; }
__global__ void mapped(const __grid_constant__ CUtensorMap map) {}"""


@pytest.fixture
def warm(card):
    """A kernel that has been launched once, and its tensors."""
    kernel, x = CudaKernel(SCALE, "scale"), torch.arange(8.0, device=card)
    kernel[1, 32](x, y := torch.zeros_like(x), 2.0, 8)
    return kernel, x, y


def test_a_launch_enters_few_python_functions(warm, python_calls):
    kernel, x, y = warm
    bound = kernel.bind(1, 32, 0, x, y, 2.0, 8)
    assert python_calls(lambda: bound(x, y)) == ["run", "is_dynamo_compiling", "launch"]
    assert len(python_calls(lambda: kernel[1, 32](x, y, 2.0, 8))) <= 6


def test_values_and_the_grid_may_change(warm):
    kernel, _, _ = warm
    for n, by in (40, 3.0), (70, -1.5), (np.int64(5), 2), (np.int64(6), 7):
        x = torch.randn(n, device=warm[1].device)
        kernel[-(-n // 32), 32](x, y := torch.zeros_like(x), by, n)
        assert y.equal(by * x)
    for by in 4.0, 5.0:
        kernel[1, 32](None, y, by, 6)
        kernel[0, 32](None, y, 0.0, 6)
        assert y.tolist() == [by] * 6


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda k, x, y: k[1, 32](x.half(), y, 2.0, 8), TypeError, "takes a torch.float32"),
        (lambda k, x, y: k[1, 32](x, y.to("meta"), 2.0, 8), ValueError, "`y` is on meta"),
        (lambda k, x, y: k[1, 32](x, y, 2.0, 8.0), TypeError, "`n` .* an integer"),
        (lambda k, x, y: k[1, 32](x, y, 2.0, 2**15), ValueError, "`n` .* holds -32768 to"),
        (lambda k, x, y: k[1, 32](x, y, 1e39, 8), ValueError, "`by` .* holds"),
        (lambda k, x, y: k[1, 32](x, y, 2.0), TypeError, "`n` is missing"),
        (lambda k, x, y: k[1.0, 32](x, y, 2.0, 8), TypeError, "grid must be an integer"),
        (lambda k, x, y: k[(1, 2**16), 32](x, y, 2.0, 8), ValueError, "grid.y must be"),
        (lambda k, x, y: k[1, 32, 2**20](x, y, 2.0, 8), ValueError, "bytes of shared memory"),
        (lambda k, x, y: k[1, 32, 2**40](x, y, 2.0, 8), ValueError, "bytes of shared memory"),
        (lambda k, x, y: k[1, 128](x, y, 2.0, 8), ValueError, "cannot run 128 threads"),
        (lambda k, x, y: k.bind(1, 32, 0, x.int(), y, 2.0, 8), TypeError, "takes a torch.float32"),
        (lambda k, x, y: k.bind(1, 32, 0, x, y, 2.0, 8)(x), TypeError, r"takes \(x, y\); got"),
    ],
)
def test_no_check_is_lost(warm, call, error, message):
    with pytest.raises(error, match=message):
        call(*warm)
    kernel, x, y = warm
    kernel[1, 32](x, y, 3.0, 8)
    assert y.equal(3 * x)


def test_hidden_strides_are_warned_of_every_time(warm):
    kernel, x, y = warm
    for _ in range(2):
        with pytest.warns(UserWarning, match="not contiguous") as caught:
            kernel[1, 32](x[::2], y, 2.0, 4)
        assert caught[0].filename == __file__


def test_structs_and_narrow_numbers_are_converted_every_time(card):
    kernel, y = CudaKernel(MIXED, "mixed"), torch.zeros(4, dtype=torch.float64, device=card)
    source = {"x": torch.arange(5.0, device=card)}
    for a, b, c, source["at"] in (1, 2**63, 0.5, 1), (0, 3, -2.0, 4):
        kernel[1, 1](y, a, b, c, source)
        assert y.tolist() == [a, b, c, source["at"]]
    for wrong in (2, 0, 0.0), (0, -1, 0.0), (0, 0, 1e39):
        with pytest.raises(ValueError, match="which holds"):
            kernel[1, 1](y, *wrong, source)
    with pytest.raises(ValueError, match=r"`d\.x` is on meta"):
        kernel[1, 1](y, 0, 0, 0.0, {"x": torch.empty(1, device="meta"), "at": 0})
    with pytest.raises(TypeError, match=r"`d\.x` is a tensor inside a struct"):
        kernel.bind(1, 1, 0, y, 0, 0, 0.0, source)


def test_another_target_gets_its_launches(warm):
    kernel, x, y = warm
    bound, seen = kernel.bind(1, 32, 0, x, y, 5.0, 8), []
    for call in lambda: kernel[1, 32](x, y, 5.0, 8), lambda: bound(x, y):
        with using(capture := Capture("sm_80")):
            call()
        assert len(capture.launches) == 1
        assert y.equal(2 * x)
    with observing(lambda work, run: seen.append(work.name) or run()):
        for _ in range(2):
            kernel[1, 32](x, y, 5.0, 8)
            bound(x, y)
    assert seen == ["scale"] * 4
    assert y.equal(5 * x)


def test_a_bound_launch_on_the_simulator_is_counted_and_checked():
    x, y = torch.ones(8), torch.zeros(8)
    bound = CudaKernel(SCALE, "scale").bind(1, 32, 0, x, y, 5.0, 8)
    assert not y.any()
    with warpup.simulate() as profile:
        bound(2 * x, y)
    assert (profile.launches, y.tolist()) == (1, [10] * 8)
    with pytest.raises(TypeError, match=r"takes a torch\.float32"):
        bound(x.half(), y)


def test_a_compiled_function_may_launch(warm):
    kernel, x, y = warm
    bound = kernel.bind(1, 32, 0, x, y, 5.0, 8)

    @torch.compile(backend="eager")
    def both(x):
        first, second = torch.empty_like(x), torch.empty_like(x)
        kernel[1, 32](x + 1, first, 2.0, len(x))
        bound(first, second)
        return second - 1

    for each in x, -x:
        assert both(each).equal(10 * (each + 1) - 1)


def test_no_tensor_is_kept_alive(card):
    kernel, x = CudaKernel(SCALE, "scale"), torch.ones(8, device=card)
    bound = kernel.bind(1, 32, 0, x, x, 1.0, 8)
    for _ in range(2):
        kernel[1, 32](x, x, 1.0, 8)
        bound(x, x)
    watched = weakref.ref(x)
    del x
    assert watched() is None


def test_threads_with_no_context_launch_at_once_on_their_own_streams(warm):
    kernel, x, y = warm
    bound, rounds = kernel.bind(1, 32, 0, x, y, -1.0, 8), 500 if x.is_cuda else 5
    inputs = torch.randn(4, rounds, 8, device=x.device)
    outputs = torch.zeros(2, *inputs.shape, device=x.device)
    streams = [torch.cuda.Stream() if x.is_cuda and i else None for i in range(4)]
    synchronize = torch.cuda.synchronize if x.is_cuda else lambda: None

    def work(i):
        with torch.cuda.stream(streams[i]) if streams[i] else nullcontext():
            for x, first, second in zip(inputs[i], *outputs[:, i], strict=True):
                kernel[1, 32](x, first, 2.0, 8)
                bound(x, second)

    synchronize()
    with ThreadPoolExecutor(4) as pool:
        for done in [pool.submit(copy_context().run, work, i) for i in range(4)]:
            done.result()
    synchronize()
    assert outputs.equal(torch.stack([2 * inputs, -inputs]))


def test_a_launch_follows_the_stream_and_finds_its_own_device(mock_driver):
    kernel, x, thread = CudaKernel(SCALE, "scale"), torch.ones(8), mock_driver.thread
    gpus = mock_driver.gpu(index=0), mock_driver.gpu(index=1)
    for thread.stream, index in (0, 0), (7, 0), (7, 1), (8, 1), (0, 0):
        with using(gpus[index]):  # the mock refuses a function in another device's context
            kernel[1, 32](x, x, 2.0, 8)
        assert thread.context == 1
    assert [launch.stream for launch in mock_driver.launches] == [0, 7, 7, 8, 0]
    assert x.tolist() == [32] * 8


def test_clusters_dependent_launches_and_large_shared_memory(mock_driver):
    pairs, waits = (CudaKernel(ON_HOPPER, name) for name in ("pairs", "waits"))
    y = torch.zeros(4, dtype=torch.int32)
    for shared in 0, 100_000, 100_000, 200_000:
        pairs[4, 1, shared](y)
    with pytest.raises(ValueError, match="do not divide the grid"):
        pairs[3, 1](y)
    waits.bind(1, 1, 0, y)(y)
    early = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    assert [launch.attribute for launch in mock_driver.launches] == [None] * 4 + [early]


def test_a_tensor_map_follows_its_tensor(mock_driver):
    kernel, x = CudaKernel(ON_HOPPER, "mapped"), torch.zeros(9, 64)
    bound = kernel.bind(1, 1, 0, TensorMap(x[:4], 4))
    for view, rows in (x[:4], 4), (x[1:5], 4), (x[1:6], 4), (x[:8:2], 4), (x[:4], 2):
        kernel[1, 1](wanted := TensorMap(view, rows))
        assert mock_driver.launches[-1].arguments == [wanted.encoded()]
    bound(x[2:6])
    assert mock_driver.launches[-1].arguments == [TensorMap(x[2:6], 4).encoded()]
    with pytest.raises(ValueError, match="start on multiples of 16 bytes"):
        kernel[1, 1](TensorMap(x.view(-1)[1:257].view(4, 64), 4))
    with warpup.simulate("sm_90"), pytest.raises(ValueError, match="was bound to a tensor map"):
        bound(x)


def test_a_table_of_plans_is_bounded(mock_driver):
    table = plans.Plans()
    for key in range(2 * plans.LIMIT + 1):
        table.keep(key, "plan", torch.device("cpu"))
        assert key in table
        assert len(table) <= plans.LIMIT


def test_each_stream_and_each_graph_has_its_own_counters(mock_driver):
    x, thread = torch.zeros(1), mock_driver.thread

    def address(stream, capture=None):
        thread.stream, thread.capture = stream, capture
        assert counters(x).tolist() == [0] * 32
        return counters(x).data_ptr()

    first = [address(0), address(5), address(6), address(5, 1), address(6, 1), address(5, 2)]
    assert len(set(first)) == 6
    assert [address(5, 2), address(5), address(0)] == [first[5], first[1], first[0]]


@pytest.mark.gpu
def test_two_graphs_that_count_replay_at_once():
    kernel, graphs = CudaKernel(LAST, "last"), [torch.cuda.CUDAGraph() for _ in range(2)]
    totals = torch.zeros(2, dtype=torch.int32, device="cuda")
    for graph, total in zip(graphs, totals, strict=True):
        with torch.cuda.graph(graph):
            for _ in range(20):
                kernel[1000, 1](counters(total), total)
    streams = [torch.cuda.Stream() for _ in graphs]
    torch.cuda.synchronize()
    for _ in range(50):
        for graph, stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
    torch.cuda.synchronize()
    assert totals.tolist() == [1000, 1000]
    assert not counters(totals).any()


@pytest.mark.gpu
def test_a_repeated_launch_sees_its_own_kernels_constants():
    source = "__constant__ float c[1]; __global__ void read(float* y) { y[0] = c[0]; }"
    first, y = CudaKernel(source, "read"), torch.zeros(1, device="cuda")
    first[1, 1](y)
    bound, second = first.bind(1, 1, 0, y), CudaKernel(source, "read")
    for value in 1.0, 2.0:
        first.set_constant("c", torch.full_like(y, value))
        second.set_constant("c", torch.full_like(y, -value))
        calls = first[1, 1], second[1, 1], bound
        assert [call(y) or y.item() for call in calls] == [value, -value, value]


@pytest.mark.gpu
def test_a_launch_sees_the_constants_set_before_it_on_any_stream_and_in_a_graph():
    source = """__constant__ float c[1];
    __global__ void read(float* y, int cycles) {
        for (long long start = clock64(); clock64() < start + cycles;) {}
        y[0] = c[cycles < 0];
    }"""
    kernel, y = CudaKernel(source, "read"), torch.zeros(6, 1, device="cuda")
    first, second, graph = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    kernel[1, 1](y[0], 0)
    kernel.set_constant("c", torch.tensor([1.0], device="cuda"))
    torch.cuda.synchronize()
    with torch.cuda.stream(first):
        torch.cuda._sleep(10**8)  # so the second stream would read before this one fills
        kernel[1, 1](y[0], 10**8)
    with torch.cuda.stream(second):
        kernel[1, 1](y[1], 0)
        kernel.set_constant("c", torch.full((1,), 2.0, device="cuda"))
        kernel[1, 1](y[2], 0)
    torch.cuda.synchronize()

    with torch.cuda.graph(graph):
        kernel[1, 1](y[3], 0)
    kernel.set_constant("c", torch.tensor([3.0], device="cuda"))
    kernel[1, 1](y[4], 0)
    graph.replay()
    kernel[1, 1](y[5], 0)
    assert y.flatten().tolist() == [1, 1, 2, 2, 3, 3]
