// x is (rows, cols). A block of 256 threads adds up one row.
__global__ void row_sum(const float* x, float* sums, int cols) {
    __shared__ float tree[256];
    int t = threadIdx.x;
    float mine = 0;
    for (int j = t; j < cols; j += 256) mine += x[blockIdx.x * cols + j];
    tree[t] = mine;
    __syncthreads();

    for (int half = 128; half > 0; half /= 2) {
        if (t < half) tree[t] += tree[t + half];
        // BEGIN SOLUTION
        // START: if (half > 32) __syncthreads();  // after that, only one warp is at work
        if (half > 32) __syncthreads();
        else __syncwarp();  // one warp is at work, but its lanes too need an order
        // END SOLUTION
    }
    if (t == 0) sums[blockIdx.x] = tree[0];
}
