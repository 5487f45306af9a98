// y = x[::stride]
__global__ void every_nth(const float* x, float* y, size_t n, int stride) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        y[i] = x[i * stride];
    }
}
