// residual += x, then y = LayerNorm(residual). The row waits in shared memory between its passes,
// so each tensor crosses the memory bus once. T is float, __half or __nv_bfloat16.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// The sum of one value from each thread of a block of whole warps, given to all of them.
__device__ float block_sum(float value, float* partial) {
    int lane = threadIdx.x % 32;
    for (int d = 16; d > 0; d /= 2) value += __shfl_xor_sync(0xffffffff, value, d);
    if (lane == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = lane < blockDim.x / 32 ? partial[lane] : 0.0f;
    for (int d = 16; d > 0; d /= 2) value += __shfl_xor_sync(0xffffffff, value, d);
    return value;
}

// A block for each row, with `width` floats of dynamic shared memory. x may be null.
template <class T>
__global__ void layer_norm(
    const T* x, T* residual, const T* weight, const T* bias, T* y, int width, float eps
) {
    extern __shared__ float row[];
    __shared__ float partial[2][32];  // one for each sum, which saves a barrier between them
    size_t start = (size_t)blockIdx.x * width;

    float sum = 0;
    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        T value = residual[start + j];
        if (x) residual[start + j] = value = T(float(value) + float(x[start + j]));
        row[j] = float(value);
        sum += row[j];
    }
    float mean = block_sum(sum, partial[0]) / width;

    float squares = 0;  // about the mean: E[x^2] - E[x]^2 would cancel most of its digits
    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        squares += (row[j] - mean) * (row[j] - mean);
    }
    float rstd = rsqrtf(block_sum(squares, partial[1]) / width + eps);

    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        y[start + j] = T((row[j] - mean) * rstd * float(weight[j]) + float(bias[j]));
    }
}
