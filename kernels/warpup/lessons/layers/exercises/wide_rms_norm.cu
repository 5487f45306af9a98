#include <cuda_fp16.h>
using T = __half;

// residual += x, then y = RMSNorm(residual). A block for each row, and a thread for 8 neighbours.
__global__ void wide_rms_norm(
    const T* x, T* residual, const T* weight, T* y, int width, float eps
) {
    struct alignas(16) Eight { T at[8]; };
    __shared__ float partial[32];
    int column = 8 * threadIdx.x;
    size_t first = (size_t)blockIdx.x * width + column;

    Eight h;
    float squares = 0;
    if (column < width) {
        // BEGIN SOLUTION
        // START: for (int i = 0; i < 8; i++) {  // Right, but two bytes at a time.
        // START:     h.at[i] = T(float(residual[first + i]) + float(x[first + i]));
        // START:     residual[first + i] = h.at[i];
        // START: }
        Eight added = *(const Eight*)&x[first];
        h = *(const Eight*)&residual[first];
        for (int i = 0; i < 8; i++) h.at[i] = T(float(h.at[i]) + float(added.at[i]));
        *(Eight*)&residual[first] = h;
        // END SOLUTION
        for (int i = 0; i < 8; i++) squares += float(h.at[i]) * float(h.at[i]);
    }

    int lane = threadIdx.x % 32;
    for (int d = 16; d > 0; d /= 2) squares += __shfl_xor_sync(0xffffffff, squares, d);
    if (lane == 0) partial[threadIdx.x / 32] = squares;
    __syncthreads();
    squares = lane < blockDim.x / 32 ? partial[lane] : 0.0f;
    for (int d = 16; d > 0; d /= 2) squares += __shfl_xor_sync(0xffffffff, squares, d);
    float scale = rsqrtf(squares / width + eps);

    if (column < width) {
        // BEGIN SOLUTION
        // START: for (int i = 0; i < 8; i++) {  // And so is this.
        // START:     y[first + i] = T(float(h.at[i]) * scale * float(weight[column + i]));
        // START: }
        Eight w = *(const Eight*)&weight[column];
        for (int i = 0; i < 8; i++) h.at[i] = T(float(h.at[i]) * scale * float(w.at[i]));
        *(Eight*)&y[first] = h;
        // END SOLUTION
    }
}
