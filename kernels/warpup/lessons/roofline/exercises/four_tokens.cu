// y = x W for four tokens: x is 4 x K, W is K x N, y is 4 x N. One thread owns one column of y.
__global__ void four_tokens(const float* x, const float* W, float* y, int K, int N) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (col >= N) return;
    // BEGIN SOLUTION
    // START: for (int t = 0; t < 4; t++) {
    // START:     float sum = 0.0f;
    // START:     for (int k = 0; k < K; k++) sum += x[t * K + k] * W[k * N + col];
    // START:     y[t * N + col] = sum;
    // START: }
    float sum[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    for (int k = 0; k < K; k++) {
        float w = W[k * N + col];
        for (int t = 0; t < 4; t++) sum[t] += x[t * K + k] * w;
    }
    for (int t = 0; t < 4; t++) y[t * N + col] = sum[t];
    // END SOLUTION
}
