// LayerNorm in float32, which keeps each row's mean and 1 / standard deviation for the backward pass.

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

// A block for each row, with `width` floats of dynamic shared memory.
__global__ void layer_norm_forward(
    const float* x, const float* weight, const float* bias,
    float* y, float* means, float* rstds, int width, float eps
) {
    extern __shared__ float row[];
    __shared__ float partial[2][32];  // one for each sum, which saves a barrier between them
    size_t start = (size_t)blockIdx.x * width;

    float sum = 0;
    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        row[j] = x[start + j];
        sum += row[j];
    }
    float mean = block_sum(sum, partial[0]) / width;

    float squares = 0;
    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        squares += (row[j] - mean) * (row[j] - mean);
    }
    float rstd = rsqrtf(block_sum(squares, partial[1]) / width + eps);

    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        y[start + j] = (row[j] - mean) * rstd * weight[j] + bias[j];
    }
    if (threadIdx.x == 0) {
        means[blockIdx.x] = mean;
        rstds[blockIdx.x] = rstd;
    }
}
