// Hopper's instructions, each in a function of its own. Set BF16 to 0 or 1 before including this.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#if BF16
using T = __nv_bfloat16;
#define TYPES ".f32.bf16.bf16"
#define ROUND_PAIR __floats2bfloat162_rn
#else
using T = __half;
#define TYPES ".f32.f16.f16"
#define ROUND_PAIR __floats2half2_rn
#endif

#define INLINE __device__ __forceinline__  // a call would force arrays out of their registers
#define UNROLL _Pragma("unroll")

INLINE unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

// Every lane already has the same x. Saying so lets the compiler keep it in a uniform register.
INLINE int uniform(int x) { return __shfl_sync(0xffffffff, x, 0); }

INLINE unsigned pack(float low, float high) {
    auto pair = ROUND_PAIR(low, high);
    return *(unsigned*)&pair;
}

INLINE float exp2_fast(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// An mbarrier. A phase ends when all its arrivals and all its expected bytes have come, and then
// the next begins. Phases are counted from 0.
struct Barrier {
    uint64_t state;

    INLINE void init(int arrivals) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(address(this)), "r"(arrivals));
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // shows it to the copy engine
    }
    INLINE void arrive() {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(address(this)) : "memory");
    }
    INLINE void arrive_and_expect(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
            :: "r"(address(this)), "r"(bytes) : "memory");
    }
    // Waits for the end of `phase`. The hardware keeps only a phase's lowest bit, so this must be
    // the present phase or the one before. On a new barrier, phase -1 has ended.
    INLINE void wait(unsigned phase) {
        asm volatile(
            "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;"
            "  @!ended bra again; }" :: "r"(address(this)), "r"(phase & 1) : "memory");
    }
};

using Map = const CUtensorMap&;
#define MAP const __grid_constant__ CUtensorMap  // as a kernel's parameter, which is never copied

// One thread starts the copy of a whole box, whose corner is element (b, h, row, column).
INLINE void tma_load(T* to, Map map, int b, int h, int row, int column, Barrier& full) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];"
        :: "r"(address(to)), "l"(&map), "r"(column), "r"(row), "r"(h), "r"(b), "r"(address(&full))
        : "memory");
}

INLINE void tma_store(const T* from, Map map, int b, int h, int row, int column) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];"
        "cp.async.bulk.commit_group;"
        :: "r"(address(from)), "l"(&map), "r"(column), "r"(row), "r"(h), "r"(b) : "memory");
}

// Until this thread's stores have read their shared memory.
INLINE void wait_for_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Orders this thread's own use of shared memory before the copy engine's.
INLINE void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void stmatrix(T* row, const unsigned (&x)[4]) {  // ldmatrix, backwards
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};"
        :: "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(address(row)) : "memory");
}

// Tells wgmma where a matrix lies in shared memory. All three distances are in units of 16 bytes.
INLINE uint64_t descriptor(const T* corner, int panel_bytes) {
    unsigned low = address(corner) / 16 | panel_bytes / 16 << 16;  // to the next 64 columns
    unsigned high = 1024 / 16 | 1 << 30;  // to the next 8 rows; and the 128-byte swizzle
    return (uint64_t)high << 32 | low;
}

// Inline PTX has no arrays, so each register of the result must be named.
#define FOUR(j) "+f"(c[j][0]), "+f"(c[j][1]), "+f"(c[j][2]), "+f"(c[j][3])
#define THIRTY_TWO(j) FOUR(j), FOUR(j + 1), FOUR(j + 2), FOUR(j + 3), \
                      FOUR(j + 4), FOUR(j + 5), FOUR(j + 6), FOUR(j + 7)
#define FIRST_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, " \
                 "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NEXT_32 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
                "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// Four warps together start c (64 x n) = a (64 x 16) b^T, plus c if `add`. Both a and b (n x 16)
// are in shared memory. Each warp has 16 rows of c, in the layout of mma.sync.
template <int EIGHTS>
INLINE void wgmma(float (&c)[EIGHTS][4], uint64_t a, uint64_t b, bool add) {
    static_assert(EIGHTS == 8 || EIGHTS == 16, "BLOCK_N must be 64 or 128");
    if constexpr (EIGHTS == 8) {
        asm volatile(
            "{ .reg .pred add; setp.ne.b32 add, %34, 0;"
            "  wgmma.mma_async.sync.aligned.m64n64k16" TYPES " {" FIRST_32 "},"
            "  %32, %33, add, 1, 1, 0, 0; }"
            : THIRTY_TWO(0) : "l"(a), "l"(b), "r"((int)add));
    } else {
        asm volatile(
            "{ .reg .pred add; setp.ne.b32 add, %66, 0;"
            "  wgmma.mma_async.sync.aligned.m64n128k16" TYPES " {" FIRST_32 ", " NEXT_32 "},"
            "  %64, %65, add, 1, 1, 0, 0; }"
            : THIRTY_TWO(0), THIRTY_TWO(8) : "l"(a), "l"(b), "r"((int)add));
    }
}

// The same for c += a b, with a in registers and b (16 x n) the other way round.
template <int EIGHTS>
INLINE void wgmma(float (&c)[EIGHTS][4], const unsigned (&a)[4], uint64_t b) {
    static_assert(EIGHTS == 8 || EIGHTS == 16, "D must be 64 or 128");
    if constexpr (EIGHTS == 8) {
        asm volatile(
            "wgmma.mma_async.sync.aligned.m64n64k16" TYPES " {" FIRST_32 "},"
            "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
            : THIRTY_TWO(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
    } else {
        asm volatile(
            "wgmma.mma_async.sync.aligned.m64n128k16" TYPES " {" FIRST_32 ", " NEXT_32 "},"
            "{%64, %65, %66, %67}, %68, 1, 1, 1, 1;"
            : THIRTY_TWO(0), THIRTY_TWO(8) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
    }
}

// Emits nothing. The compiler does not know that wgmma goes on writing after it has been issued,
// and this stops it from moving a use of c past this point.
template <int EIGHTS>
INLINE void pin(float (&c)[EIGHTS][4]) {
    UNROLL for (int j = 0; j < EIGHTS; j++) asm volatile("" : FOUR(j) :: "memory");
}

// Before a group of wgmmas: the warp's own writes to their registers must have landed.
INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until only the newest PENDING groups are unfinished. `c` is the result that is then ready.
template <int PENDING, int EIGHTS>
INLINE void wgmma_wait(float (&c)[EIGHTS][4]) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
    pin(c);
}

// A warpgroup hands registers back to the block's pool, or waits for more from it.
template <int COUNT>
INLINE void keep_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT)); }
template <int COUNT>
INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT)); }

// Like __syncthreads, which is barrier 0, for two warpgroups: one waits, and the other only signals.
INLINE void wait_at(int barrier) { asm volatile("bar.sync %0, 256;" :: "r"(barrier) : "memory"); }
INLINE void signal(int barrier) { asm volatile("bar.arrive %0, 256;" :: "r"(barrier) : "memory"); }
