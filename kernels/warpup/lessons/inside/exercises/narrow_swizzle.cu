// Where piece `piece` (0 to 3) of row `key` (0 to 63) is kept, counted in pieces of 16 bytes.
__device__ int position(int key, int piece) {
    // BEGIN SOLUTION
    // START: return 4 * key + piece;  // Your code here.
    return 4 * key + (piece ^ (key / 2 % 4));
    // END SOLUTION
}

// k is (n, 4) pieces, and out is (4, n). A block of 256 threads moves 64 keys.
__global__ void narrow_tile(const uint4* k, uint4* out, int n) {
    __shared__ uint4 tile[64 * 4];
    int first = blockIdx.x * 64;

    // Write as a copy from global memory does: neighbouring lanes take neighbouring pieces.
    int key = threadIdx.x / 4, piece = threadIdx.x % 4;
    if (first + key < n) tile[position(key, piece)] = k[4 * (first + key) + piece];
    __syncthreads();

    // Read as ldmatrix does: eight lanes take the same piece of eight rows.
    key = threadIdx.x % 64, piece = threadIdx.x / 64;
    if (first + key < n) out[piece * n + first + key] = tile[position(key, piece)];
}
