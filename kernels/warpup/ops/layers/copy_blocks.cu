// Copy on write: duplicates blocks in every layer's keys and values, with one launch.
// T is only a unit of copying. No block may be both a source and a target.

// cache is (planes, blocks, width units). The grid is (pairs, planes).
template <class T>
__global__ void copy_blocks(void* cache, const int* pairs, int blocks, int width) {
    T* plane = (T*)cache + (size_t)blockIdx.y * blocks * width;
    const T* source = plane + (size_t)pairs[2 * blockIdx.x] * width;
    T* target = plane + (size_t)pairs[2 * blockIdx.x + 1] * width;
    for (int j = threadIdx.x; j < width; j += blockDim.x) target[j] = source[j];
}
