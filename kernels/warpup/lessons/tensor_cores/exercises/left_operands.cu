#include <cuda_fp16.h>

// A row of the tile has `width` elements. Return the element to which this lane must point, for
// ldmatrix to deliver the first 16 columns as an A.
__device__ int plain(int lane, int width) {
    // BEGIN SOLUTION
    // START: return 0;  // Your code here.
    return lane % 16 * width + lane / 16 * 8;
    // END SOLUTION
}

// The same, for ldmatrix.trans to deliver their transpose as an A.
__device__ int turned(int lane, int width) {
    // BEGIN SOLUTION
    // START: return 0;  // Your code here.
    return (lane / 16 * 8 + lane % 8) * width + lane / 8 % 2 * 8;
    // END SOLUTION
}

// Writes out the 16 x 16 matrix that mma would see in these registers.
__device__ void write(__half* out, const unsigned (&a)[4]) {
    int g = threadIdx.x / 4, t = threadIdx.x % 4 * 2;
    for (int e = 0; e < 4; e++) *(unsigned*)(out + (g + e % 2 * 8) * 16 + e / 2 * 8 + t) = a[e];
}

// x is (16, width), with a width of at most 64, and the outputs are (16, 16). One warp runs this.
__global__ void left_operands(const __half* x, __half* same, __half* transposed, int width) {
    __shared__ __align__(16) __half tile[16 * 64];
    int lane = threadIdx.x;
    for (int i = lane; i < 16 * width; i += 32) tile[i] = x[i];
    __syncthreads();

    unsigned a[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
        : "r"((unsigned)__cvta_generic_to_shared(tile + plain(lane, width))) : "memory");
    write(same, a);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
        : "r"((unsigned)__cvta_generic_to_shared(tile + turned(lane, width))) : "memory");
    write(transposed, a);
}
