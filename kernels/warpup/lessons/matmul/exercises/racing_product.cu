constexpr int TILE = 16;

// a is (M, K), b is (K, N) and c is (M, N).
__global__ void racing_product(const float* a, const float* b, float* c, int M, int N, int K) {
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE];
    int tx = threadIdx.x, col = blockIdx.x * TILE + tx;
    int ty = threadIdx.y, row = blockIdx.y * TILE + ty;

    float sum = 0;
    for (int start = 0; start < K; start += TILE) {
        a_tile[ty][tx] = row < M && start + tx < K ? a[row * K + start + tx] : 0;
        b_tile[ty][tx] = start + ty < K && col < N ? b[(start + ty) * N + col] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += a_tile[ty][k] * b_tile[k][tx];
        // BEGIN SOLUTION
        __syncthreads();  // nobody refills the tiles until everybody has read them
        // END SOLUTION
    }
    if (row < M && col < N) c[row * N + col] = sum;
}
