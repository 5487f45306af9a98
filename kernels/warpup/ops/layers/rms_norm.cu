// residual += x, then y = RMSNorm(residual): LayerNorm without the mean and the bias.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// A block of whole warps for each row, with `width` floats of dynamic shared memory. x may be null.
template <class T>
__global__ void rms_norm(const T* x, T* residual, const T* weight, T* y, int width, float eps) {
    extern __shared__ float row[];
    __shared__ float partial[32];
    size_t start = (size_t)blockIdx.x * width;

    float squares = 0;
    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        T value = residual[start + j];
        if (x) residual[start + j] = value = T(float(value) + float(x[start + j]));
        row[j] = float(value);
        squares += row[j] * row[j];
    }

    int lane = threadIdx.x % 32;
    for (int d = 16; d > 0; d /= 2) squares += __shfl_xor_sync(0xffffffff, squares, d);
    if (lane == 0) partial[threadIdx.x / 32] = squares;
    __syncthreads();
    squares = lane < blockDim.x / 32 ? partial[lane] : 0.0f;
    for (int d = 16; d > 0; d /= 2) squares += __shfl_xor_sync(0xffffffff, squares, d);
    float scale = rsqrtf(squares / width + eps);

    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        y[start + j] = T(row[j] * scale * float(weight[j]));
    }
}
