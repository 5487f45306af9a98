// One thread follows a chain of indices. Each load needs the one before, so none can overlap.
__device__ long long nanoseconds() {
    long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
    return time;
}

// result: the last index, and the cycles and nanoseconds that `steps` loads took.
__device__ void follow(const int* next, int i, int warm_up, int steps, long long* result) {
    for (int step = 0; step < warm_up; step++) {  // fills the caches
        i = next[i];
    }
    result[0] = i;
    long long time = nanoseconds();
    long long cycles = clock64();
    for (int step = 0; step < steps; step++) {
        i = next[i];
    }
    result[0] = i;
    result[1] = clock64() - cycles;
    result[2] = nanoseconds() - time;
}

__global__ void chase(const int* next, int first, int warm_up, int steps, long long* result) {
    follow(next, first, warm_up, steps, result);
}

__global__ void chase_shared(const int* next, int first, int warm_up, int steps, long long* result) {
    __shared__ int copy[2048];
    for (int i = 0; i < 2048; i++) {
        copy[i] = next[i];
    }
    follow(copy, first, warm_up, steps, result);
}
