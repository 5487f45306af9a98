constexpr int THREADS = 128;
constexpr int RADIUS = 4;

__constant__ float w[2 * RADIUS + 1];

// x and y have n elements.
__global__ void conv1d_centred(const float* x, float* y, int n) {
    __shared__ float tile[THREADS + 2 * RADIUS];
    int first = blockIdx.x * THREADS;

    // BEGIN SOLUTION
    // START: // Your code here: fill the tile.
    for (int j = threadIdx.x; j < THREADS + 2 * RADIUS; j += THREADS) {
        int at = first + j - RADIUS;
        tile[j] = at >= 0 && at < n ? x[at] : 0;
    }
    __syncthreads();
    // END SOLUTION

    int i = first + threadIdx.x;
    if (i >= n) return;
    float sum = 0;
    for (int k = 0; k <= 2 * RADIUS; k++) sum += tile[threadIdx.x + k] * w[k];
    y[i] = sum;
}
