// GELU, in the tanh form that GPT-2 was trained with.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr int ITEMS = 4;  // for each thread: all are loaded before the first is needed

template <class T>
__global__ void gelu(const T* x, T* y, long long n) {
    long long first = (long long)blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
    float held[ITEMS];
    #pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        long long j = first + i * blockDim.x;
        held[i] = j < n ? float(x[j]) : 0.0f;
    }
    #pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        long long j = first + i * blockDim.x;
        float u = held[i];
        if (j < n) y[j] = T(0.5f * u * (1 + tanhf(0.7978845608f * (u + 0.044715f * u * u * u))));
    }
}
