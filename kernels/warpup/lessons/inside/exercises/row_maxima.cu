// s is (16, n), and m is (16). The block is one warp.
__global__ void row_maxima(const float* s, float* m, int n) {
    int lane = threadIdx.x;
    int row = lane / 4;

    // Of each 16 x 8 result, mma leaves a lane two neighbours in `row`, and two in `row + 8`.
    float upper = -INFINITY, lower = -INFINITY;
    for (int start = 2 * (lane % 4); start < n; start += 8) {
        for (int col = start; col < min(start + 2, n); col++) {
            upper = fmaxf(upper, s[row * n + col]);
            lower = fmaxf(lower, s[(row + 8) * n + col]);
        }
    }

    // BEGIN SOLUTION
    // START: // Your code here: make the lanes that share a row agree on its maximum.
    for (int distance = 2; distance > 0; distance /= 2) {
        upper = fmaxf(upper, __shfl_xor_sync(0xffffffff, upper, distance));
        lower = fmaxf(lower, __shfl_xor_sync(0xffffffff, lower, distance));
    }
    // END SOLUTION

    // In attention every lane needs the result, so here each takes a turn to store it.
    if (lane % 4 == row % 4) m[row] = upper;
    if (lane % 4 == (row + 1) % 4) m[row + 8] = lower;
}
