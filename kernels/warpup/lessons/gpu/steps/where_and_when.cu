// Each block notes which SM it is on and when it starts, stays for a while, and notes when it ends.
__device__ long long nanoseconds() {
    long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__global__ void where_and_when(int* sm, long long* start, long long* end, int stay) {
    int id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    long long arrived = nanoseconds();
    while (nanoseconds() < arrived + stay) {
    }
    if (threadIdx.x == 0) {
        sm[blockIdx.x] = id;
        start[blockIdx.x] = arrived;
        end[blockIdx.x] = nanoseconds();
    }
}
