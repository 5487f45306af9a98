// Scatters the new tokens' keys and values into their slots of the paged cache.
// T is only a unit of copying: the widest of 2, 4 and 16 bytes that divides a row.

// A block for each token. A row is `width` units, and rows of k and v are `stride` apart.
template <class T>
__global__ void write_cache(
    const void* k, const void* v, void* k_cache, void* v_cache,
    const int* slots,  // (tokens,): block * block_size + offset, or -1 for a row of padding
    int width, long long stride
) {
    long long slot = slots[blockIdx.x];
    if (slot < 0) return;
    for (int j = threadIdx.x; j < width; j += blockDim.x) {
        T key = ((const T*)k)[blockIdx.x * stride + j];
        T value = ((const T*)v)[blockIdx.x * stride + j];
        ((T*)k_cache)[slot * width + j] = key;
        ((T*)v_cache)[slot * width + j] = value;
    }
}
