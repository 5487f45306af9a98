// y = SiLU(gate) * up, where each row of x is the gate and then the up projection.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr int ITEMS = 4;  // for each thread: all are loaded before the first is needed

// x is (rows, 2 * width) and y is (rows, width). The grid is (rows, pieces of a row).
template <class T>
__global__ void swiglu(const T* x, T* y, int width) {
    x += (size_t)blockIdx.x * 2 * width;
    y += (size_t)blockIdx.x * width;
    int first = blockIdx.y * blockDim.x * ITEMS + threadIdx.x;
    float gate[ITEMS], up[ITEMS];
    #pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        int j = first + i * blockDim.x;
        gate[i] = j < width ? float(x[j]) : 0.0f;
        up[i] = j < width ? float(x[width + j]) : 0.0f;
    }
    #pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        int j = first + i * blockDim.x;
        if (j < width) y[j] = T(gate[i] / (1 + expf(-gate[i])) * up[i]);
    }
}
