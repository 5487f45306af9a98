// Rotary position embedding, in place: features j and j + D / 2 of every query and key head turn
// by an angle that grows with the position. Qwen3 first applies an RMSNorm to each head.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// A warp for each head. The block is (32, some heads), and the grid (tokens, groups of heads).
template <class T>
__global__ void rope(
    T* qkv,                // (tokens, q_heads + 2 * kv_heads, D)
    const int* positions,  // (tokens,)
    const float* cos_sin,    // (longest, D): the cosines of a position's angles, then their sines
    const T* qk_norm,        // (2, D): the norm's weights for queries and for keys; or null
    int q_heads, int kv_heads, int D, float eps
) {
    int head = blockIdx.y * blockDim.y + threadIdx.y;
    if (head >= q_heads + kv_heads) return;
    T* x = qkv + ((size_t)blockIdx.x * (q_heads + 2 * kv_heads) + head) * D;
    cos_sin += (size_t)positions[blockIdx.x] * D;
    int half = D / 2;

    float scale = 1;
    if (qk_norm) {
        qk_norm += head < q_heads ? 0 : D;
        float squares = 0;
        for (int j = threadIdx.x; j < half; j += 32) {
            float a = float(x[j]), b = float(x[half + j]);
            squares += a * a + b * b;
        }
        for (int d = 16; d > 0; d /= 2) squares += __shfl_xor_sync(0xffffffff, squares, d);
        scale = rsqrtf(squares / D + eps);
    }
    for (int j = threadIdx.x; j < half; j += 32) {
        float a = float(x[j]), b = float(x[half + j]);
        if (qk_norm) {
            a *= scale * float(qk_norm[j]);
            b *= scale * float(qk_norm[half + j]);
        }
        x[j] = T(a * cos_sin[j] - b * cos_sin[half + j]);
        x[half + j] = T(b * cos_sin[j] + a * cos_sin[half + j]);
    }
}
