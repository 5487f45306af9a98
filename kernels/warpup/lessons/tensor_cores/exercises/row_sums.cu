#include <cuda_fp16.h>

// p is (16, n), where n is a multiple of 8, and l is (16). The block is one warp.
__global__ void row_sums(const __half* p, float* l, int n) {
    int g = threadIdx.x / 4, t = threadIdx.x % 4 * 2;
    float c[4] = {};
    for (int start = 0; start < n; start += 8) {
        unsigned a[2];
        a[0] = *(const unsigned*)(p + g * n + start + t);
        a[1] = *(const unsigned*)(p + (g + 8) * n + start + t);
        // BEGIN SOLUTION
        // START: // Your code here: one mma.
        unsigned ones = 0x3C003C00;  // 1.0 in each half
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
            " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[0]), "r"(a[1]), "r"(ones));
        // END SOLUTION
    }
    // BEGIN SOLUTION
    // START: // Your code here: store the sums of this lane's two rows.
    if (t == 0) {
        l[g] = c[0];
        l[g + 8] = c[2];
    }
    // END SOLUTION
}
