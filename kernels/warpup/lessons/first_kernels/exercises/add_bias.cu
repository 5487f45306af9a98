// x and y are (rows, cols), and bias is (cols,).
__global__ void add_bias(const float* x, const float* bias, float* y, int rows, int cols) {
    // BEGIN SOLUTION
    // START: // Your code here.
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows && col < cols) {
        size_t i = (size_t)row * cols + col;
        y[i] = x[i] + bias[col];
    }
    // END SOLUTION
}
