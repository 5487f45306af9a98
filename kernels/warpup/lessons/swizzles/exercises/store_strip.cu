// One warp stores a strip of 16 x 64 halves, which is 16 rows of 8 pieces.
__global__ void store_strip(const unsigned* results, uint4* o, int rows) {
    __shared__ uint4 tile[16][8];
    int lane = threadIdx.x, g = lane / 4, word = lane % 4;

    // As mma leaves them: pair[r][i] is 4 bytes, word `word` of piece i in row g + 8 r.
    unsigned pair[2][8];
    for (int r = 0; r < 2; r++) {
        for (int i = 0; i < 8; i++) pair[r][i] = results[(8 * r + i) * 32 + lane];
    }

    // BEGIN SOLUTION
    // START: for (int r = 0; r < 2; r++) {  // Your code, in place of this loop.
    // START:     for (int i = 0; i < 8; i++) {
    // START:         if (g + 8 * r < rows) ((unsigned*)&o[(g + 8 * r) * 8 + i])[word] = pair[r][i];
    // START:     }
    // START: }
    for (int r = 0; r < 2; r++) {
        for (int i = 0; i < 8; i++) ((unsigned*)&tile[g + 8 * r][i ^ g])[word] = pair[r][i];
    }
    __syncwarp();
    int piece = lane % 8;
    for (int row = lane / 8; row < rows; row += 4) o[row * 8 + piece] = tile[row][piece ^ row % 8];
    // END SOLUTION
}
