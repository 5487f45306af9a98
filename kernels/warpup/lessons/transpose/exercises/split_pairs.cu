// The word of shared memory in which element i of the block's 256 waits.
__device__ int place(int i) {
    // BEGIN SOLUTION
    // START: return i;
    return i ^ (i / 32 % 2);
    // END SOLUTION
}

// x holds n pairs. Their first halves go to a, and their second halves to b.
__global__ void split_pairs(const float* x, float* a, float* b, int n) {
    __shared__ float staged[256];
    int t = threadIdx.x;  // 0 to 255
    if (blockIdx.x * 256 + t < 2 * n) staged[place(t)] = x[blockIdx.x * 256 + t];
    __syncthreads();

    int half = t / 128;  // four warps write to a, and four to b
    int pair = t % 128;
    float* out = half == 0 ? a : b;
    if (blockIdx.x * 128 + pair < n) out[blockIdx.x * 128 + pair] = staged[place(2 * pair + half)];
}
