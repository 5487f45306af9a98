// The row is read once, and waits in the threads' registers while they agree.
#include <math.h>

#ifndef ITEMS
#define ITEMS 16  // for each thread, so a row may have up to 1024 * ITEMS elements
#endif

struct Max { __device__ float operator()(float a, float b) { return fmaxf(a, b); } };
struct Sum { __device__ float operator()(float a, float b) { return a + b; } };

// Combines one value from each lane, and gives the result to all 32.
template <class Op>
__device__ float warp_reduce(float value, Op op) {
    for (int distance = 16; distance > 0; distance /= 2) {
        value = op(value, __shfl_xor_sync(0xffffffff, value, distance));
    }
    return value;
}

// The same for a block of whole warps. `neutral` is the value that changes no result.
template <class Op>
__device__ float block_reduce(float value, Op op, float neutral) {
    __shared__ float partial[32];  // one for each warp; Max and Sum each get their own array
    int lane = threadIdx.x % 32;
    value = warp_reduce(value, op);
    if (lane == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_reduce(lane < blockDim.x / 32 ? partial[lane] : neutral, op);
}

// x and y are (rows, cols). The grid has a block for each row, with enough warps to hold it.
__global__ void __launch_bounds__(1024) softmax_registers(const float* x, float* y, int cols) {
    x += (size_t)blockIdx.x * cols;
    y += (size_t)blockIdx.x * cols;

    float held[ITEMS];  // in registers only because every loop over it is unrolled
    float m = -INFINITY;
    #pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        int j = i * blockDim.x + threadIdx.x;
        held[i] = j < cols ? x[j] : -INFINITY;
        m = fmaxf(m, held[i]);
    }
    m = block_reduce(m, Max(), -INFINITY);

    float l = 0;
    #pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        held[i] = expf(held[i] - m);
        l += held[i];
    }
    float scale = 1 / block_reduce(l, Sum(), 0.0f);

    #pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        int j = i * blockDim.x + threadIdx.x;
        if (j < cols) y[j] = held[i] * scale;
    }
}
