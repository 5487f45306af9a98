// x is (rows, cols) and y is (cols, rows). A block of 32 x 32 threads takes 32 whole rows of x.
__global__ void transpose_strip(const float* x, float* y, int rows, int cols) {
    __shared__ float tile[32][33];
    int top = blockIdx.x * 32;
    int lane = threadIdx.x;
    int warp = threadIdx.y;

    for (int left = 0; left < cols; left += 32) {
        if (top + warp < rows && left + lane < cols) {
            tile[warp][lane] = x[(top + warp) * cols + left + lane];
        }
        __syncthreads();
        if (left + warp < cols && top + lane < rows) {
            y[(left + warp) * rows + top + lane] = tile[lane][warp];
        }
        // BEGIN SOLUTION
        __syncthreads();  // the next tile must not land on one that is still being read
        // END SOLUTION
    }
}
