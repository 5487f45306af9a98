// The settings, and what a block is told to do. The launcher chooses the first group to suit its
// inputs, and the second for speed.
#pragma once
#include "ops/layers/overlap.cuh"
#define BF16 SETTING(BF16, 1)
#define RAGGED SETTING(RAGGED, 0)  // sequences are taken one by one, and their keys may be split
#define PIECE SETTING(PIECE, 0)    // for a paged cache, the keys in one copy: 8 or 16
constexpr int D = SETTING(D, 128);  // a multiple of 8
constexpr int CAUSAL = SETTING(CAUSAL, 1);
constexpr int WINDOWED = SETTING(WINDOWED, 0);
constexpr int LSE = SETTING(LSE, !PIECE);  // whether it can write the log-sum-exp
constexpr int PACK = SETTING(PACK, 1);  // if RAGGED, a token has a row for each head of its group

constexpr int CONSUMERS = SETTING(CONSUMERS, 2);  // warpgroups that compute 64 rows each
constexpr int BLOCKS = SETTING(BLOCKS, 1);        // on an SM; two have one consumer each
constexpr int BLOCK_N = SETTING(BLOCK_N, 128);    // a multiple of 16
constexpr int STAGES = SETTING(STAGES, 2);
constexpr int AHEAD = SETTING(AHEAD, 0);          // see `softmax`
constexpr int IN_FLIGHT = SETTING(IN_FLIGHT, 2);  // see `wait_to_copy`
#include "ops/attention/pipeline.cuh"
#include "ops/attention/wgmma.cuh"

constexpr int BLOCK_M = 64 * CONSUMERS;
constexpr int WIDTH = (D + 15) / 16 * 16;  // the products see zeros past the last feature

// One tile of rows, and a range of keys.
struct alignas(16) Work {
    int b, h;        // the sequence, or -1 for no more; and the head, which if RAGGED is K's
    int token;       // if paged, where the sequence's queries start in q
    int M, N;        // its queries and keys
    int first_row;
    int begin, end;  // of the keys
    int streamed;    // the keys and values should not stay in L2
    int parts;       // how many blocks share the tile's keys. The rest matter only if several do
    int part, first_slot, later_slots, step;

    INLINE int rows() const { return M * PACK; }
    INLINE int tiles() const { return ceil_div(end - begin, BLOCK_N); }
    INLINE int own_key(int row) const { return N - M + min(row, rows() - 1) / PACK; }
    INLINE int end_of(int row) const { return CAUSAL ? max(own_key(row) + 1, 0) : N; }
    INLINE int begin_of(int row, int window) const {
        return WINDOWED ? max(own_key(row) + 1 - window, 0) : 0;
    }
    INLINE int slot(int i) const { return i ? later_slots + i * step : first_slot; }

    // The row's number in o, which is (B, H, M, D), or if paged (tokens, H, D).
    INLINE size_t place(unsigned row, int H) const {
        int query = row / PACK, head = h * PACK + row % PACK;
        return PIECE ? (size_t)(token + query) * H + head : ((size_t)b * H + head) * M + query;
    }
};

// Where blocks leave the parts of split tiles, for merge.cu. A block has three slots. Each has a
// Work, and for each row its D sums, its m and its l.
struct Parts {
    float* memory;
    int blocks, rows;  // in a slot

    INLINE Work& work(int slot) const { return *(Work*)(memory + 16 * slot); }
    INLINE float* row(int slot, int row) const {
        return memory + 16 * 3 * blocks + (slot * rows + row) * (D + 4);
    }
};
