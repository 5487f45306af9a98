// x is (rows, cols). A block is one warp, and takes one row.
__global__ void row_argmax(const float* x, int* chosen, int cols) {
    float best = -INFINITY;  // the largest value that this lane has seen
    int where = 0;           // and its column
    for (int j = threadIdx.x; j < cols; j += 32) {
        float value = x[blockIdx.x * cols + j];
        if (value > best) {
            best = value;
            where = j;
        }
    }
    // BEGIN SOLUTION
    // START: // Your code here: make the lanes agree on `where`.
    for (int d = 16; d > 0; d /= 2) {
        float their_best = __shfl_xor_sync(0xffffffff, best, d);
        int their_where = __shfl_xor_sync(0xffffffff, where, d);
        if (their_best > best || (their_best == best && their_where < where)) {
            best = their_best;
            where = their_where;
        }
    }
    // END SOLUTION
    if (threadIdx.x == 0) chosen[blockIdx.x] = where;
}
