// Each row of a tile keeps its pieces in an order of its own, so a column of them meets every bank.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include "runtime/setting.cuh"

#define BF16 SETTING(BF16, 0)  // the launcher sets this and the next two, to suit its inputs
constexpr int D = SETTING(D, 64);
constexpr int CAUSAL = SETTING(CAUSAL, 1);
constexpr int WARPS = SETTING(WARPS, 4);
constexpr int ROWS = 16;  // queries for each warp
constexpr int BLOCK_N = SETTING(BLOCK_N, 64);
constexpr int ANY_SCORES = SETTING(ANY_SCORES, 0);  // as flash_attention runs it on a T4
constexpr int BLOCK_M = WARPS * ROWS, THREADS = WARPS * 32;
constexpr int SHARED_BYTES = 0;  // of the dynamic kind
constexpr int PIECES = D / 8;  // of 16 bytes, in a row

#if BF16
using T = __nv_bfloat16;
#define TYPES ".f32.bf16.bf16.f32"
#define ROUND_PAIR __floats2bfloat162_rn
#else
using T = __half;
#define TYPES ".f32.f16.f16.f32"
#define ROUND_PAIR __floats2half2_rn
#endif

__device__ unsigned pack(float low, float high) {
    auto pair = ROUND_PAIR(low, high);
    return *(unsigned*)&pair;
}

__device__ float exp2_fast(float x) {  // exp2f spends three more instructions on tiny results
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// c (16 x 8) += a (16 x 16) b (16 x 8), by the whole warp. With g = lane / 4 and t = lane % 4 * 2,
// each register of a or b has the elements t and t + 1 of eight along the sum:
//     a[0]: row g, a[1]: row g + 8, and a[2], a[3] the same for the second eight
//     b0: column g, and b1 the same for the second eight
//     c[0], c[1]: row g, columns t and t + 1; c[2], c[3]: row g + 8
__device__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col" TYPES
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else  // a T4 takes one eight at a time
    for (int i = 0; i < 2; i++) {
        asm("mma.sync.aligned.m16n8k8.row.col" TYPES
            " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i ? b1 : b0));
    }
#endif
}

// Lanes 8 i to 8 i + 7 point at the rows of matrix i. In x[i], each lane gets the elements t and
// t + 1 of its row g; or with `.trans`, of its column g.
__device__ void ldmatrix(unsigned (&x)[4], const T* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
        : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");
}

__device__ void ldmatrix_trans(unsigned (&x)[4], const T* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
        : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");
}

// Where a piece of a row lies in a tile, counted in elements. For whole eights of rows, the place
// of (top + row, piece) is that of (top, 0), which the compiler knows, plus that of (row, piece).
// The XOR permutes each eight pieces, which span the 32 banks.
__device__ int place(int row, int piece) {
    return row * D + (piece & ~7) * 8 + ((piece ^ row) & 7) * 8;
}

// Rows past the end repeat the last one, which is safe to read. The mask hides them.
__device__ void copy_tile(T* tile, const T* source, int first, int rows, int N) {
    static_assert(THREADS / PIECES % 8 == 0 && BLOCK_N % (THREADS / PIECES) == 0,
                  "Each pass of the block must copy whole eights of rows, and divide BLOCK_N");
    int row = threadIdx.x / PIECES, piece = threadIdx.x % PIECES;
    source += piece * 8;
    #pragma unroll
    for (int top = 0; top < rows; top += THREADS / PIECES) {
        const T* from = source + (size_t)min((unsigned)(first + top + row), N - 1u) * D;
        T* to = tile + place(top, 0) + place(row, piece);
        *(uint4*)to = *(const uint4*)from;
    }
}

// Hides the keys past the end, and with CAUSAL those after the query. `row` is this lane's row g.
__device__ void mask(float (&s)[BLOCK_N / 8][4], int row, int start, int N) {
    #pragma unroll
    for (int j = 0; j < BLOCK_N / 8; j++) {
        #pragma unroll
        for (int e = 0; e < 4; e++) {
            int key = start + 8 * j + threadIdx.x % 4 * 2 + e % 2;
            if (CAUSAL ? key > row + e / 2 * 8 : key >= N) s[j][e] = -INFINITY;
        }
    }
}

// One step of online softmax for this lane's two rows. The scores become weights.
__device__ void softmax(
    float (&s)[BLOCK_N / 8][4], float (&acc)[D / 8][4], float (&m)[2], float (&l)[2], float scale
) {
    #pragma unroll
    for (int r = 0; r < 2; r++) {
        float m_new = m[r];
        #pragma unroll
        for (int j = 0; j < BLOCK_N / 8; j++) {
            m_new = fmaxf(m_new, fmaxf(s[j][2 * r], s[j][2 * r + 1]));
        }
        m_new = fmaxf(m_new, __shfl_xor_sync(0xffffffff, m_new, 1));  // four lanes share a row
        m_new = fmaxf(m_new, __shfl_xor_sync(0xffffffff, m_new, 2));
        float alpha = exp2_fast((m[r] - m_new) * scale);
        m[r] = m_new;
        l[r] *= alpha;  // only this lane's part of the sum: the parts meet once, at the end
        if (ANY_SCORES && __any_sync(0xffffffff, fabsf(m_new * scale) > 2048)) {
            #pragma unroll  // the rounding of m_new * scale would show, so subtract before scaling
            for (int j = 0; j < BLOCK_N / 4; j++) s[j / 2][2 * r + j % 2] -= m_new;
            m_new = 0;
        }
        #pragma unroll
        for (int e = 2 * r; e < 2 * r + 2; e++) {
            #pragma unroll
            for (int j = 0; j < BLOCK_N / 8; j++) {
                s[j][e] = exp2_fast(s[j][e] * scale - m_new * scale);
                l[r] += s[j][e];
            }
            #pragma unroll
            for (int i = 0; i < D / 8; i++) acc[i][e] *= alpha;
        }
    }
}

// Two neighbouring tiles of a result are, lane for lane, one left operand of the next product.
__device__ void to_operand(unsigned (&a)[4], const float (&left)[4], const float (&right)[4]) {
    a[0] = pack(left[0], left[1]);
    a[1] = pack(left[2], left[3]);
    a[2] = pack(right[0], right[1]);
    a[3] = pack(right[2], right[3]);
}

__device__ void store(T* o, const float (&acc)[D / 8][4], const float (&l)[2], int row, int N) {
    #pragma unroll
    for (int r = 0; r < 2; r++, row += 8) {
        float sum = l[r] + __shfl_xor_sync(0xffffffff, l[r], 1);
        float inverse = 1 / (sum + __shfl_xor_sync(0xffffffff, sum, 2));
        #pragma unroll
        for (int i = 0; i < D / 8; i++) {
            unsigned pair = pack(acc[i][2 * r] * inverse, acc[i][2 * r + 1] * inverse);
            if (row < N) *(unsigned*)(o + row * D + 8 * i + threadIdx.x % 4 * 2) = pair;
        }
    }
}

// q, k, v and o are (heads, N, D). `scale` is positive, and includes log2(e).
__global__ void __launch_bounds__(THREADS)
attention_swizzled(const T* q, const T* k, const T* v, T* o, int N, float scale) {
    __shared__ __align__(16) T k_tile[BLOCK_N * D], v_tile[BLOCK_N * D];
    int tiles = (N + BLOCK_M - 1) / BLOCK_M;
    size_t head = (size_t)(blockIdx.x / tiles) * N * D;
    q += head, k += head, v += head, o += head;
    int first_row = (tiles - 1 - blockIdx.x % tiles) * BLOCK_M;  // the longest start first
    int end = CAUSAL ? min(first_row + BLOCK_M, N) : N;
    int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4 * 2;
    int top = first_row + threadIdx.x / 32 * ROWS;  // this warp's first query

    unsigned query[D / 16][4];
    #pragma unroll
    for (int i = 0; i < D / 16; i++) {
        #pragma unroll
        for (int e = 0; e < 4; e++) {
            int row = min(top + g + e % 2 * 8, N - 1);
            query[i][e] = *(const unsigned*)(q + row * D + 16 * i + e / 2 * 8 + t);
        }
    }
    float acc[D / 8][4] = {}, m[2] = {-INFINITY, -INFINITY}, l[2] = {};

    for (int start = 0; start < end; start += BLOCK_N) {
        __syncthreads();  // every warp has finished with the tiles before these
        copy_tile(k_tile, k, start, BLOCK_N, N);
        copy_tile(v_tile, v, start, BLOCK_N, N);
        __syncthreads();

        float s[BLOCK_N / 8][4] = {};
        #pragma unroll
        for (int i = 0; i < D / 16; i++) {
            #pragma unroll
            for (int j = 0; j < BLOCK_N / 16; j++) {
                unsigned b[4];
                int own = place(lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2);
                ldmatrix(b, k_tile + place(16 * j, 0) + own);
                mma(s[2 * j], query[i], b[0], b[1]);
                mma(s[2 * j + 1], query[i], b[2], b[3]);
            }
        }

        if (start + BLOCK_N > (CAUSAL ? top + 1 : N)) mask(s, top + g, start, N);
        softmax(s, acc, m, l, scale);

        #pragma unroll
        for (int j = 0; j < BLOCK_N / 16; j++) {
            unsigned p[4];
            to_operand(p, s[2 * j], s[2 * j + 1]);
            #pragma unroll
            for (int i = 0; i < D / 16; i++) {
                unsigned b[4];
                ldmatrix_trans(b, v_tile + place(16 * j, 0) + place(lane % 16, 2 * i + lane / 16));
                mma(acc[2 * i], p, b[0], b[1]);
                mma(acc[2 * i + 1], p, b[2], b[3]);
            }
        }
    }
    store(o, acc, l, top + g, N);
}
