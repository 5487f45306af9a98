// LayerNorm's gradients. With z = (x - mean) * rstd and g = dy * weight:
//     dx = rstd * (g - mean(g) - z * mean(g * z)),  the means being along the row;
//     dweight = sum(dy * z) and dbias = sum(dy),    the sums being down the columns.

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

// A block takes every gridDim.x-th row, with 4 * `width` floats of dynamic shared memory.
// Each column belongs to one thread, so those four arrays need no barrier.
__global__ void layer_norm_backward(
    const float* dy, const float* x, const float* weight, const float* means, const float* rstds,
    float* dx,
    float* sums,  // (blocks, 2, width): dweight and dbias over each block's own rows
    int rows, int width
) {
    extern __shared__ float shared[];
    __shared__ float partial[2][32];
    float *z = shared, *g = z + width, *dweight = g + width, *dbias = dweight + width;
    for (int j = threadIdx.x; j < width; j += blockDim.x) dweight[j] = dbias[j] = 0;

    for (int i = blockIdx.x; i < rows; i += gridDim.x) {
        size_t start = (size_t)i * width;
        float mean = means[i], rstd = rstds[i], g_sum = 0, gz_sum = 0;
        for (int j = threadIdx.x; j < width; j += blockDim.x) {
            float gradient = dy[start + j];
            z[j] = (x[start + j] - mean) * rstd;
            g[j] = gradient * weight[j];
            g_sum += g[j];
            gz_sum += g[j] * z[j];
            dweight[j] += gradient * z[j];
            dbias[j] += gradient;
        }
        float g_mean = block_sum(g_sum, partial[0]) / width;
        float gz_mean = block_sum(gz_sum, partial[1]) / width;
        for (int j = threadIdx.x; j < width; j += blockDim.x) {
            dx[start + j] = rstd * (g[j] - g_mean - z[j] * gz_mean);
        }
    }

    sums += (size_t)blockIdx.x * 2 * width;
    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        sums[j] = dweight[j];
        sums[width + j] = dbias[j];
    }
}
