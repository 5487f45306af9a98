// A fixed number of threads read a whole array. Each has one load in flight at a time.
__global__ void read_floats(const float* x, float* totals, int n) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x;
    float total = 0;
#pragma unroll 1
    for (int i = thread; i < n; i += gridDim.x * blockDim.x) {
        total += x[i];
    }
    totals[thread] = total;
}

__global__ void read_float4s(const float4* x, float* totals, int n) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x;
    float total = 0;
#pragma unroll 1
    for (int i = thread; i < n / 4; i += gridDim.x * blockDim.x) {
        float4 four = x[i];
        total += four.x + four.y + four.z + four.w;
    }
    totals[thread] = total;
}
