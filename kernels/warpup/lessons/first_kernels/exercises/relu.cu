// y = max(x, 0), by however many threads there are.
__global__ void relu(const float* x, float* y, int n) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x;
    int threads = gridDim.x * blockDim.x;
    // BEGIN SOLUTION
    // START: int share = (n + threads - 1) / threads;
    // START: for (int i = thread * share; i < min(n, (thread + 1) * share); i++) {
    for (int i = thread; i < n; i += threads) {
    // END SOLUTION
        y[i] = fmaxf(x[i], 0.0f);
    }
}
