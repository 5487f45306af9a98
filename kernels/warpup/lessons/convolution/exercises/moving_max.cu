constexpr int THREADS = 64;
constexpr int WIDTH = 8;

// x has n elements, and y has n - WIDTH + 1.
__global__ void moving_max(const float* x, float* y, int n) {
    __shared__ float tile[THREADS + WIDTH - 1];
    int first = blockIdx.x * THREADS;
    int i = first + threadIdx.x;
    // BEGIN SOLUTION
    // START: if (i + WIDTH > n) return;
    // END SOLUTION

    for (int j = threadIdx.x; j < THREADS + WIDTH - 1; j += THREADS) {
        if (first + j < n) tile[j] = x[first + j];
    }
    __syncthreads();
    // BEGIN SOLUTION
    if (i + WIDTH > n) return;
    // END SOLUTION

    float largest = -INFINITY;
    for (int k = 0; k < WIDTH; k++) largest = fmaxf(largest, tile[threadIdx.x + k]);
    y[i] = largest;
}
