constexpr int THREADS = 128, BUFFERS = 3;  // a tile has a float4 for each thread

__device__ void copy(float4* to, const float4* from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
        :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from) : "memory");
#else
    *to = *from;
#endif
}

__device__ void commit() {  // closes a group: this thread's copies since its last commit
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int NEWEST>
__device__ void wait_for_all_but() {  // this many of the thread's newest groups
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" :: "n"(NEWEST) : "memory");
#endif
}

// x is (tiles, 4, 128). One block adds up its 128 columns.
__global__ void column_sums(const float4* x, float* sums, int tiles) {
    __shared__ float4 ring[BUFFERS][THREADS];
    int t = threadIdx.x;
    for (int i = 0; i < 2; i++) {
        if (i < tiles) copy(&ring[i][t], &x[i * THREADS + t]);
        commit();
    }
    float sum = 0;
    for (int i = 0; i < tiles; i++) {
        // BEGIN SOLUTION
        // START: // Your code here: make tile i safe to read, and ask for tile i + 2.
        wait_for_all_but<1>();
        __syncthreads();
        if (i + 2 < tiles) copy(&ring[(i + 2) % BUFFERS][t], &x[(i + 2) * THREADS + t]);
        commit();  // even an empty group
        // END SOLUTION
        const float* tile = (const float*)ring[i % BUFFERS];
        for (int row = 0; row < 4; row++) sum += tile[row * THREADS + t];
    }
    sums[t] = sum;
}
