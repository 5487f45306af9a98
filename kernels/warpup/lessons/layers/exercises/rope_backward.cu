// dy and dx are (tokens, heads, D). The grid is (tokens, heads), and a block is one warp.
// cos_sin is (longest, D): the cosines of a position's D / 2 angles, then their sines.
__global__ void rope_backward(
    const float* dy, const int* positions, const float* cos_sin, float* dx, int D
) {
    size_t start = ((size_t)blockIdx.x * gridDim.y + blockIdx.y) * D;
    int half = D / 2;
    // BEGIN SOLUTION
    // START: // Your code here.
    cos_sin += (size_t)positions[blockIdx.x] * D;
    for (int j = threadIdx.x; j < half; j += 32) {
        float da = dy[start + j], db = dy[start + half + j];
        float cosine = cos_sin[j], sine = cos_sin[half + j];
        dx[start + j] = da * cosine + db * sine;
        dx[start + half + j] = db * cosine - da * sine;
    }
    // END SOLUTION
}
