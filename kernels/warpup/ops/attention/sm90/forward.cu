// Attention on Hopper, for any head size, mask and lengths, and for a paged cache.
#include "ops/attention/sm90/loads.cuh"
#include "ops/attention/sm90/schedule.cuh"
#include "ops/attention/sm90/store.cuh"

// The right to start products goes round the consumers. Consumer c waits for it at barrier 1 + c.
INLINE void take_turn(int consumer) {
    if (CONSUMERS > 1) wait_at(1 + consumer);
}
INLINE void pass_turn(int consumer) {
    if (CONSUMERS > 1) signal(consumer == CONSUMERS - 1 ? 1 : 2 + consumer);
}

// s = Q K^T, with the block's n-th tile of K.
INLINE void start_qk(Scores& s, unsigned n, int consumer) {
    uint64_t q = corner_of(shared->q[consumer].panels[0], 0);
    uint64_t k = corner_of(shared->k[n % STAGES].panels[0], 0);
    wgmma_begin();
    UNROLL for (int i = 0; i < WIDTH / 16; i++) {
        int panel = i / 4, within = i % 4 * 2;
        multiply(s, q + (panel * 64 * 8 + within), k + (panel * BLOCK_N * 8 + within), i > 0);
    }
    wgmma_commit();
}

// acc = P V, plus acc if `add`.
INLINE void start_pv(Output& acc, const Weights& p, unsigned n, bool add) {
    uint64_t v = corner_of(shared->v[n % STAGES].panels[0], BLOCK_N * 128);
    pin(acc);
    wgmma_begin();
    UNROLL for (int j = 0; j < BLOCK_N / 16; j++) {
        multiply<true>(acc, p[j], v + j * 16 * 8, add || j > 0);
    }
    wgmma_commit();
}

// Lets go of the block's tiles from n to `stop`, which only the other consumers see.
INLINE void skip(unsigned& n, unsigned stop, int consumer) {
    _Pragma("unroll 1") for (; n != stop; n++) {
        take_turn(consumer);
        pass_turn(consumer);
        shared->keys.wait_for(n);
        shared->keys.release(n);
        shared->values.wait_for(n);
        shared->values.release(n);
    }
}

// One work, whose keys are the block's tiles from n on. They come last first, so that the one tile
// that needs a mask is also the one that needs a maximum.
INLINE void attend(const Problem& on, const Work& work, unsigned round, unsigned& n, int consumer) {
    Ring<1>& queries = shared->queries[consumer];
    int top = work.first_row + 64 * consumer, begin = uniform(work.begin);
    int low = max(work.begin_of(top, on.window) - begin, 0);  // the keys that this consumer sees
    int high = min(work.end_of(top + 63), work.end) - begin;
    high = uniform(top < 0 || top >= work.rows() || high <= low ? 0 : high);
    unsigned stop = n + uniform(work.tiles());
    Rows rows;
    queries.wait_for(round);
    if (high == 0) {
        queries.release(round);
        skip(n, stop, consumer);
        return store(on, work, rows, Output{}, [] {});  // for any rows that see no key
    }
    unsigned first = stop - ceil_div(high, BLOCK_N);
    unsigned last = stop - 1 - (WINDOWED ? uniform(low) / BLOCK_N : 0);
    skip(n, first, consumer);

    Output acc;
    Weights p;
    Scores s;
    auto release_keys = [&] {
        shared->keys.release(n);
        if (n == last) queries.release(round);
    };
    shared->keys.wait_for(n);
    take_turn(consumer);
    start_qk(s, n, consumer);
    pass_turn(consumer);
    Mask mask = {work, on.window, top, begin + (int)(stop - 1 - n) * BLOCK_N};
    wgmma_wait<0>(s);
    release_keys();
    mask.hide(s);
    first_softmax(p, s, rows, on.scale);

    _Pragma("unroll 1") while (n != last) {
        Scores s;
        n++;
        mask.key -= BLOCK_N;
        shared->keys.wait_for(n);
        take_turn(consumer);
        start_qk(s, n, consumer);
        shared->values.wait_for(n - 1);
        start_pv(acc, p, n - 1, n - 1 != first);
        pass_turn(consumer);
        wgmma_wait<1>(s);
        release_keys();
        mask.hide(s);
        softmax(p, s, rows, acc, on.scale, [&] {
            wgmma_wait<0>(acc);
            shared->values.release(n - 1);
        });
    }

    shared->values.wait_for(n);
    start_pv(acc, p, n, n != first);
    store(on, work, rows, acc, [&] {
        wgmma_wait<0>(acc);
        shared->values.release(n++);
        if (WINDOWED) skip(n, stop, consumer);
    });
}

// Calls `act` for each of the block's works.
template <class Act>
INLINE void follow(Act act) {
    for (unsigned round = 0;; round = uniform(round + 1)) {
        const Work& work = next_work(round);
        if (uniform(work.b) < 0) return;
        act(work, round);
        finish(round);
    }
}

INLINE void consume(const Problem& on, int consumer) {
    unsigned n = 0;
    if (consumer == CONSUMERS - 1) pass_turn(consumer);  // consumer 0 begins
    follow([&](const Work& work, unsigned round) {
        n = uniform(n);  // ptxas loses track of that
        attend(on, work, round, n, consumer);
    });
    if (consumer == 0) take_turn(0);  // leaves no signal unanswered
}

// The first warps copy keys and values, and the last copies queries. One of them also finds each
// work, and tells the rest. A loader does that as late as it can, which evens out the last tiles.
// But a ragged work takes long to find, and its loaders should not stop meanwhile.
INLINE void produce(const Problem& on, int role) {
    unsigned n = 0;
    auto keys = [&](const Work& work, unsigned) { load_keys_and_values(on, work, n, role); };
    auto queries = [&](const Work& work, unsigned round) { load_queries(on, work, round); };
    if (role == (RAGGED ? 3 : 0)) {
        unsigned round = 0;
        schedule(on, [&](const Work& work) {
            announce(work, round);
            if (RAGGED) queries(work, round);
            else keys(work, round);
            round++;
        });
        announce({-1}, round);
    } else if (RAGGED && role < LOADERS) {
        follow(keys);
    } else if (!RAGGED && role == 3) {
        follow(queries);
    }
}

constexpr int THREADS = 128 * (CONSUMERS + 1);
// The registers of a thread: at the launch, and when the producer has handed some on.
constexpr int EQUAL = 65536 / (BLOCKS * THREADS) / 8 * 8;
constexpr int CONSUMER_REGISTERS = CONSUMERS == 3 ? 160 : BLOCKS == 2 ? 200 : RAGGED ? 224 : 240;
constexpr int PRODUCER_REGISTERS = EQUAL - CONSUMERS * (CONSUMER_REGISTERS - EQUAL);
static_assert(CONSUMERS * BLOCKS == 2 || CONSUMERS * BLOCKS == 3, "An SM has 2 or 3 consumers");

INLINE void run(const Problem& on) {
    if (threadIdx.x == 0) {
        shared->queue.init(1, 4 * CONSUMERS + LOADERS);
        UNROLL for (int c = 0; c < CONSUMERS; c++) shared->queries[c].init(RAGGED ? 32 : 1, 4);
        shared->keys.init(LOADERS, 4 * CONSUMERS);
        shared->values.init(LOADERS, 4 * CONSUMERS);
        fence_for_tma();
    }
    if (threadIdx.x == 32) {  // these would otherwise be missed one after another
        if (!RAGGED) asm volatile("prefetch.tensormap [%0];" :: "l"(on.q));
        asm volatile("prefetch.tensormap [%0];" :: "l"(on.k));
        asm volatile("prefetch.tensormap [%0];" :: "l"(on.v));
        if (PIECE) asm volatile("prefetch.global.L2 [%0];" :: "l"(on.kv_lens));
    }
    if (RAGGED) asm volatile("griddepcontrol.launch_dependents;");
    __syncthreads();
    wait_for_last_kernel();
    if (warpgroup() == CONSUMERS) {
        keep_registers<PRODUCER_REGISTERS>();
        produce(on, warp() % 4);
    } else {
        take_registers<CONSUMER_REGISTERS>();
        consume(on, warpgroup());
    }
}

// Each kind of launch has its own parameters, since a tensor map costs the host time to pass.
__global__ void __launch_bounds__(THREADS, BLOCKS) attention_forward(
#if RAGGED
    const T* q, MAP k, MAP v, MAP v_row, T* o, float* lse, unsigned* counter, float* parts,
    const int* table, const int* kv_lens, const int* q_lens, const int* q_ends,
    long long q_sequence, long long q_head, long long q_token,
    int table_stride, int part_rows, int team,
#else
    MAP q, MAP k, MAP v, T* o, float* lse, unsigned* counter,
#endif
    int B, int H, int group, int M, int N, int window, float scale
) {
    Problem on = {o, lse, counter, B, H, group, M, N, window, scale};
#if RAGGED
    on.q_rows = {q, q_sequence, q_head, q_token};
    on.k = &k, on.v = &v, on.v_row = &v_row;
    on.parts = {parts, (int)gridDim.x, part_rows};
    on.table = table, on.table_stride = table_stride, on.team = team;
    on.kv_lens = kv_lens, on.q_lens = q_lens, on.q_ends = q_ends;
#else
    on.q = &q, on.k = &k, on.v = &v;
#endif
    run(on);
}
