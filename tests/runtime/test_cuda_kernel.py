import pytest
import torch

import warpup
from warpup import CudaKernel

SCALE = """
typedef float real;
// scale(this is not the declaration)
extern "C" __global__ void __launch_bounds__(256) scale(
    const real* __restrict__ x, real* y, real factor, unsigned char count) {
    if (threadIdx.x < count) y[threadIdx.x] = factor * x[threadIdx.x];
}"""
REVERSE = """__global__ void reverse(float* x, int n) {
    extern __shared__ float s[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) s[i] = x[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = s[n - 1 - i];
}"""
LOOKUP = """__constant__ float table[4];
__global__ void lookup(float* y) { y[threadIdx.x] = table[threadIdx.x]; }"""


def test_scalars_convert_by_their_declaration(device):
    source = """#include <cuda_fp16.h>
    #include <cuda_bf16.h>
    template <class T, int K> __global__ void gather(
        T* y, bool a, signed char b, size_t c, double d, float e,
        __half f, __nv_bfloat16 g, int* none) {
        y[0] = a; y[1] = b; y[2] = c; y[3] = d; y[4] = e; y[5] = (float)f; y[6] = (float)g;
        y[7] = none ? 0 : K + EXTRA;
    }"""
    y = torch.zeros(8, dtype=torch.float64, device=device)
    kernel = CudaKernel(source, "gather<double, 30>", defines={"EXTRA": 2})
    kernel[1, 1](y, True, -3, 2**40, 0.1, 7, 0.5, -torch.inf, None)
    assert y.tolist() == [1, -3, 2**40, 0.1, 7, 0.5, -torch.inf, 32]


def test_the_usual_includes_and_constants(device):
    source = """#include <stdio.h>
    #include <math.h>
    #include <float.h>
    #include <cstdint>
    #include <cuda_runtime.h>
    __global__ void k(float* y) {
        std::uint8_t i = 0;
        y[i] = -INFINITY; y[1] = FLT_MAX; y[2] = NAN;
    }"""
    y = torch.zeros(3, device=device)
    CudaKernel(source, "k")[1, 1](y)
    assert y[:2].tolist() == [-torch.inf, torch.finfo().max]
    assert y[2].isnan()


def test_dynamic_shared_memory_above_48_kb(device):
    x = torch.randn(15_000, device=device)
    y = x.clone()
    CudaKernel(REVERSE, "reverse")[1, 1024, y.nbytes](y, len(y))
    assert y.equal(x.flip(0))


def test_constants_are_copied_when_set(device):
    kernel, y = CudaKernel(LOOKUP, "lookup"), torch.zeros(4, device=device)
    for _ in range(2):
        table = torch.randn(8, device=device)[::2]
        expected = table.clone()
        kernel.set_constant("table", table)
        table.zero_()
        kernel[1, 4](y)
        assert y.equal(expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda k, x: k[1, 32](x, x, 2.0),
            TypeError,
            "takes 4 arguments; got 3: `count` is missing",
        ),
        (
            lambda k, x: k[1, 32](x, x, 2.0, 1, 1),
            TypeError,
            r"scale\(x, y, factor, count\) takes 4",
        ),
        (lambda k, x: k[1, 32](x, x.double(), 2, 1), TypeError, "`y` .* torch.float32 tensor; got"),
        (lambda k, x: k[1, 32](3, x, 2, 1), TypeError, "`x` .* takes a tensor; got int"),
        (lambda k, x: k[1, 32](x, x, x, 1), TypeError, "`factor` .* takes a number; got Tensor"),
        (lambda k, x: k[1, 32](x, x, 2, 1.5), TypeError, "`count` .* takes an integer"),
        (lambda k, x: k[1, 32](x, x, 2, 256), ValueError, "`count` .* holds 0 to 255; got 256"),
        (lambda k, x: k[1, 32](x, x, 1e39, 1), ValueError, "`factor` .* got 1e"),
        (lambda k, x: k[1, 32](x, x.to("meta"), 2, 1), ValueError, "`y` is on meta"),
        (lambda k, x: k[1, 2048](x, x, 2, 1), ValueError, "1 to 1024 threads"),
        (lambda k, x: k[1, 512](x, x, 2, 1), ValueError, "__launch_bounds__"),
        (lambda k, x: k[(1, 70_000), 32](x, x, 2, 1), ValueError, r"grid\.y must be"),
        (lambda k, x: k[1.5, 32](x, x, 2, 1), TypeError, "grid must be an integer"),
        (lambda k, x: k[(1,)](x, x, 2, 1), TypeError, r"scale\[grid, block\]"),
        (lambda k, x: k[1, 32, 300_000](x, x, 2, 1), ValueError, "300,000 bytes of shared memory"),
    ],
)
def test_a_bad_launch_names_its_cause_and_leaves_the_kernel_usable(device, call, error, message):
    kernel, x = CudaKernel(SCALE, "scale"), torch.ones(32, device=device)
    with pytest.raises(error, match=message):
        call(kernel, x)
    kernel[1, 32](x, x, 2, 3)
    assert x[:4].tolist() == [2, 2, 2, 1]


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("tables", torch.zeros(4), "no __constant__ named `tables`; it has table"),
        ("table", torch.zeros(5), "holds 16 bytes; the tensor has 20"),
        ("table", torch.zeros(2).double(), "takes a torch.float32 tensor"),
    ],
)
def test_a_bad_constant(name, tensor, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CudaKernel(LOOKUP, "lookup").set_constant(name, tensor)


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("__global__ void k() {\n  int x = y;\n}", "k", r'kernel\.cu\(2\): error: identifier "y"'),
        (SCALE, "scales", "no single __global__ function named `scales`"),
        ("template <int N> __global__ void k() {}", "k", "give its arguments too"),
        ("__device__ void k() {}", "k", "__global__"),
    ],
)
def test_compile_errors(source, name, message):
    with pytest.raises(ValueError, match=message):
        warpup.compile(CudaKernel(source, name))


@pytest.mark.gpu
def test_a_launch_follows_the_current_stream_into_a_cuda_graph():
    kernel, x = CudaKernel(SCALE, "scale"), torch.ones(32, device="cuda")
    kernel[1, 32](x, x, 2, 32)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel[1, 32](x, x, 2, 32)
    graph.replay()
    graph.replay()
    assert x.tolist() == [8] * 32


SIZED = """#include "runtime/setting.cuh"
// constexpr int THREADS = 1;
constexpr int WARPS = SETTING(WARPS, 2), FIXED = -3;
constexpr int THREADS = 32 * WARPS;
__global__ void count(int* x) { *x = THREADS + EXTRA; }
"""


def test_constants_are_the_compilers_and_settings_change_them(device):
    kernel, x = CudaKernel(SIZED, "count", {"EXTRA": 1000}), torch.zeros(1, dtype=torch.int32)
    assert kernel.constants("THREADS", "FIXED") == [64, -3]
    wider = kernel.with_settings(WARPS=8).with_settings(WARPS=4)
    assert (wider.source, wider.constants("THREADS")) == (SIZED, [128])
    wider[1, 1](x := x.to(device))
    assert x.item() == 1128


def test_a_setting_that_the_source_ignores_is_refused():
    kernel = CudaKernel(SIZED, "count", {"EXTRA": 0})
    with pytest.raises(ValueError, match=r"fixes it at -3\. Write that as SETTING\(FIXED, -3\)"):
        warpup.compile(kernel.with_settings(FIXED=5))
    with pytest.raises(ValueError, match="needs `constexpr int ROWS = "):
        warpup.compile(kernel.with_settings(ROWS=5))
    with pytest.raises(ValueError, match=r"(?s)does not compile.*EXTRA"):
        CudaKernel(SIZED, "count").constants("THREADS")
