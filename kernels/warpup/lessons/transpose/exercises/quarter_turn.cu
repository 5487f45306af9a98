// x is (rows, cols) and y is (cols, rows). y[cols - 1 - c][r] = x[r][c].
__global__ void quarter_turn(const float* x, float* y, int rows, int cols) {
    int top = blockIdx.y * 32;  // this block's tile of x
    int left = blockIdx.x * 32;
    int lane = threadIdx.x;
    int warp = threadIdx.y;  // 0 to 31, so each thread moves one element
    // BEGIN SOLUTION
    // START: // Your code here.
    __shared__ float tile[32][33];
    if (top + warp < rows && left + lane < cols) {
        tile[warp][lane] = x[(top + warp) * cols + left + lane];
    }
    __syncthreads();
    if (left + warp < cols && top + lane < rows) {
        y[(cols - 1 - (left + warp)) * rows + top + lane] = tile[lane][warp];
    }
    // END SOLUTION
}
