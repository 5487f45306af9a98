// FlashAttention on the ordinary cores. Four neighbouring lanes share a query, a quarter each.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include "runtime/setting.cuh"

#define BF16 SETTING(BF16, 0)  // the launcher sets this and the next two, to suit its inputs
constexpr int D = SETTING(D, 64);
constexpr int CAUSAL = SETTING(CAUSAL, 1);
constexpr int WARPS = SETTING(WARPS, 8);
constexpr int ROWS = 8;  // queries for each warp
constexpr int BLOCK_M = WARPS * ROWS, THREADS = WARPS * 32;
constexpr int SHARED_BYTES = 0;  // of the dynamic kind

#if BF16
using T = __nv_bfloat16;
#else
using T = __half;
#endif

// A lane's features come in runs of four, so that the four lanes' runs are neighbours.
__device__ int feature(int i) { return i / 4 * 16 + threadIdx.x % 4 * 4 + i % 4; }

// q, k, v and o are (heads, N, D). `scale` includes log2(e), as the exponentials are in base 2.
__global__ void __launch_bounds__(THREADS)
attention_scalar(const T* q, const T* k, const T* v, T* o, int N, float scale) {
    int tiles = (N + BLOCK_M - 1) / BLOCK_M;
    size_t head = (size_t)(blockIdx.x / tiles) * N * D;
    q += head, k += head, v += head, o += head;
    int first_row = (tiles - 1 - blockIdx.x % tiles) * BLOCK_M;  // the longest start first
    int end = CAUSAL ? min(first_row + BLOCK_M, N) : N;
    int row = first_row + threadIdx.x / 4;

    float query[D / 4], acc[D / 4] = {}, m = -INFINITY, l = 0;
    #pragma unroll
    for (int i = 0; i < D / 4; i++) query[i] = float(q[min(row, N - 1) * D + feature(i)]);

    for (int key = 0; key < end; key++) {
        float s = 0;
        #pragma unroll
        for (int i = 0; i < D / 4; i++) s += query[i] * float(k[key * D + feature(i)]);
        s += __shfl_xor_sync(0xffffffff, s, 1);
        s += __shfl_xor_sync(0xffffffff, s, 2);
        s = CAUSAL && key > row ? -INFINITY : s * scale;

        float m_new = fmaxf(m, s), alpha = exp2f(m - m_new), p = exp2f(s - m_new);
        l = alpha * l + p;
        m = m_new;
        #pragma unroll
        for (int i = 0; i < D / 4; i++) {
            acc[i] = alpha * acc[i] + p * float(v[key * D + feature(i)]);
        }
    }

    if (row >= N) return;
    #pragma unroll
    for (int i = 0; i < D / 4; i++) o[row * D + feature(i)] = T(acc[i] / l);
}
