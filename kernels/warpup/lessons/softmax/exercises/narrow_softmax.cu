// x and y are (rows, cols), with cols <= 32. A block has four warps, and each warp takes a row.
__global__ void narrow_softmax(const float* x, float* y, int rows, int cols) {
    int row = blockIdx.x * 4 + threadIdx.x / 32;
    int lane = threadIdx.x % 32;
    if (row >= rows) return;  // a whole warp leaves, or none of it
    // BEGIN SOLUTION
    // START: // Your code here.
    float value = lane < cols ? x[row * cols + lane] : -INFINITY;
    float m = value;
    for (int d = 16; d > 0; d /= 2) m = fmaxf(m, __shfl_xor_sync(0xffffffff, m, d));
    float p = expf(value - m);
    float l = p;
    for (int d = 16; d > 0; d /= 2) l += __shfl_xor_sync(0xffffffff, l, d);
    if (lane < cols) y[row * cols + lane] = p / l;
    // END SOLUTION
}
