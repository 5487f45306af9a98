// The mask and the softmax, on one warp's fragments. The warp's next products wait for them, so
// they do as little as they can, and as much as they can of that under its last product.
#pragma once
#include "ops/attention/sm90/problem.cuh"

constexpr int SLACK = 3;  // a weight may reach 2^SLACK before its row's m is raised
constexpr int EIGHTS = BLOCK_N / 8;

// A lane has parts of two rows, `row` and `row + 8`: elements 0 and 1 of each four are the first's.
using Scores = float[EIGHTS][4];
using Output = float[WIDTH / 8][4];
using Weights = unsigned[BLOCK_N / 16][4];  // rounded to 16 bits, in pairs

struct Rows {
    float m[2] = {-FLT_MAX, -FLT_MAX};  // finite, as a row may see nothing in a tile
    float l[2] = {};                    // only this lane's part of each sum
    int negative, huge;                 // is any m of the warp's?
    int betting;
};

// A bit for each of the lane's elements of a row from element 32 * word on: is it before `column`?
INLINE unsigned before(int column, int word) {
    int own = max(column - lane() % 4 * 2 - 128 * word, 0);
    return ~__funnelshift_lc(0, ~0u, own / 8 * 2 + min(own % 8, 2));
}

// Which keys a warpgroup's rows see, from row `top` on.
struct Mask {
    const Work& work;
    int window, top;
    int key;  // the present tile's first
    int lowest = uniform(work.begin_of(top + 63, window));  // between these it needs no mask
    int highest = uniform(work.end_of(top)) - BLOCK_N;

    INLINE void hide(Scores& s) const {
        if (key <= highest && (!WINDOWED || key >= lowest)) return;
        UNROLL for (int r = 0; r < 2; r++) {
            int row = top + threadIdx.x / 32 % 4 * 16 + lane() / 4 + 8 * r;
            int begin = work.begin_of(row, window) - key, end = work.end_of(row) - key;
            UNROLL for (int word = 0; 16 * word < EIGHTS; word++) {
                unsigned seen = before(end, word) & (WINDOWED ? ~before(begin, word) : ~0u);
                UNROLL for (int i = 0; i < 32 && 16 * word + i / 2 < EIGHTS; i++) {
                    if (!(seen & 1u << i)) s[16 * word + i / 2][2 * r + i % 2] = -INFINITY;
                }
            }
        }
    }
};

// The largest of the lane's scores in row r. Hopper compares three integers in one instruction, and
// floats that are not negative sort as their bits do. So that is right if it matters only above 0.
template <bool AS_INTEGERS>
INLINE float largest(const Scores& s, int r) {
    float top[2];
    UNROLL for (int j = 0; j < EIGHTS; j++) {
        float a = s[j][2 * r], b = s[j][2 * r + 1], c = j < 2 ? a : top[j % 2];
        int most = __vimax3_s32(__float_as_int(a), __float_as_int(b), __float_as_int(c));
        top[j % 2] = AS_INTEGERS ? __int_as_float(most) : fmaxf(c, fmaxf(a, b));
    }
    return fmaxf(top[0], top[1]);
}

// Brings m up to date, unless no row needs it. Says whether acc must then be multiplied by alpha.
template <bool FIRST>
INLINE bool raise_maximum(Scores& s, Rows& rows, float& scale, float (&alpha)[2]) {
    float top[2];
    if (FIRST || rows.negative) {
        UNROLL for (int r = 0; r < 2; r++) top[r] = largest<false>(s, r) * scale;
    } else {
        UNROLL for (int r = 0; r < 2; r++) top[r] = largest<true>(s, r) * scale;
    }
    bool risen = top[0] - rows.m[0] > SLACK || top[1] - rows.m[1] > SLACK;
    if (!FIRST && !__any_sync(~0u, risen || rows.huge)) return false;
    UNROLL for (int r = 0; r < 2; r++) {
        float m = fmaxf(rows.m[r], top[r]);
        m = fmaxf(m, __shfl_xor_sync(~0u, m, 1));  // four lanes share a row
        m = fmaxf(m, __shfl_xor_sync(~0u, m, 2));
        alpha[r] = exp2_fast(rows.m[r] - m);
        rows.m[r] = m;
        rows.l[r] *= alpha[r];
    }
    rows.negative = __any_sync(~0u, fminf(rows.m[0], rows.m[1]) < 0);
    // In s * scale - m the product is exact, while m was rounded. For a score of a billion that
    // leaves up to 32 in the exponent. Rounding the product first makes the largest weight 1.
    rows.huge = __any_sync(~0u, fmaxf(fabsf(rows.m[0]), fabsf(rows.m[1])) > 2048);
    if (rows.huge) {
        UNROLL for (int j = 0; j < EIGHTS; j++) {
            UNROLL for (int e = 0; e < 4; e++) s[j][e] = __fmul_rn(s[j][e], scale);
        }
        scale = 1;
    }
    return true;
}

INLINE void rescale(Output& acc, const float (&alpha)[2]) {
    UNROLL for (int i = 0; i < WIDTH / 8; i++) {
        UNROLL for (int e = 0; e < 4; e++) acc[i][e] *= alpha[e / 2];
    }
}

// The weights under the present m, from key 8 * from to key 8 * to.
INLINE void exponentials(
    Scores& w, const Scores& s, const Rows& rows, float scale, int from, int to
) {
    UNROLL for (int j = from; j < to; j++) {
        UNROLL for (int e = 0; e < 4; e++) w[j][e] = exp2_fast(s[j][e] * scale - rows.m[e / 2]);
    }
}

// Finds the weights that w still lacks, rounds them all into p, and gives the lane's sums.
INLINE float2 weigh(
    Weights& p, Scores& w, const Scores& s, const Rows& rows, float scale, int from
) {
    exponentials(w, s, rows, scale, from, EIGHTS);
    float sum[2];
    UNROLL for (int j = 0; j < EIGHTS; j++) {
        UNROLL for (int r = 0; r < 2; r++) {
            float even = w[j][2 * r], odd = w[j][2 * r + 1];
            sum[r] = j ? sum[r] + (even + odd) : even + odd;
            p[j / 2][j % 2 * 2 + r] = pack(even, odd);
        }
    }
    return {sum[0], sum[1]};
}
// For a work's first tile of keys. The bet is worth taking if neighbouring scores differ little.
INLINE void first_softmax(Weights& p, Scores& s, Rows& rows, float scale) {
    auto far_apart = [&](int r) {
        float gap = fabsf(s[0][2 * r] - s[0][2 * r + 1]) * scale;
        return gap > 12 && gap < INFINITY;
    };
    bool peaked = far_apart(0) || far_apart(1);
    float alpha[2];
    raise_maximum<true>(s, rows, scale, alpha);
    rows.betting = !__any_sync(~0u, peaked || rows.huge);
    Scores w;
    float2 sum = weigh(p, w, s, rows, scale, 0);
    rows.l[0] = sum.x;
    rows.l[1] = sum.y;
}

// A warp that bets keeps its m without looking, unless a weight might not fit float16. Having lost
// once, it stops betting. Until `wait`, the last tile's product is still using p and acc. Meanwhile
// it weighs 16 x AHEAD keys, which costs 8 x AHEAD registers. A warpgroup must wait at one
// instruction, so `wait` stands outside every branch that its warps choose for themselves.
template <class Wait>
INLINE void softmax(Weights& p, Scores& s, Rows& rows, Output& acc, float scale, Wait wait) {
    Scores w;
    float2 sum;
    float alpha[2], given = scale;  // which a betting warp keeps
    bool raised = false;
    if (rows.betting) {
        exponentials(w, s, rows, scale, 0, 2 * AHEAD);
        UNROLL for (int i = 0; i < 8 * AHEAD; i++) asm volatile("" : "+f"(w[i / 4][i % 4]));
    } else {
        raised = raise_maximum<false>(s, rows, scale, alpha);
    }
    wait();
    if (rows.betting) {
        sum = weigh(p, w, s, rows, given, 2 * AHEAD);
        rows.betting = !__any_sync(~0u, fmaxf(sum.x, sum.y) > 32768);
        if (!rows.betting) raised = raise_maximum<false>(s, rows, scale, alpha);
    }
    if (!rows.betting) {
        if (raised) rescale(acc, alpha);
        sum = weigh(p, w, s, rows, scale, 0);
    }
    rows.l[0] += sum.x;
    rows.l[1] += sum.y;
}
