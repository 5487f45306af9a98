// A whole program: everything that PyTorch and warpup otherwise do around a kernel.
#include <stdio.h>
#include <stdlib.h>

// A CUDA call raises no exception. It returns a status, which we must look at.
#define CHECK(call) check(call, __LINE__)
void check(cudaError_t status, int line) {
    if (status != cudaSuccess) {
        printf("line %d: %s\n", line, cudaGetErrorString(status));
        exit(1);
    }
}

__global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        c[i] = a[i] + b[i];
    }
}

int main() {
    int n = 1000000;
    size_t bytes = n * sizeof(float);

    // 1. Three arrays in host memory, and three in device memory.
    float* a = (float*)malloc(bytes);
    float* b = (float*)malloc(bytes);
    float* c = (float*)malloc(bytes);
    for (int i = 0; i < n; i++) {
        a[i] = rand() / (float)RAND_MAX;
        b[i] = rand() / (float)RAND_MAX;
    }
    float *device_a, *device_b, *device_c;
    CHECK(cudaMalloc(&device_a, bytes));
    CHECK(cudaMalloc(&device_b, bytes));
    CHECK(cudaMalloc(&device_c, bytes));

    // 2. Copy the inputs over. The destination comes first.
    CHECK(cudaMemcpy(device_a, a, bytes, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpy(device_b, b, bytes, cudaMemcpyHostToDevice));

    // 3. Launch, and wait.
    int threads = 256;
    int blocks = (n + threads - 1) / threads;
    add<<<blocks, threads>>>(device_a, device_b, device_c, n);
    CHECK(cudaGetLastError());       // was the launch refused?
    CHECK(cudaDeviceSynchronize());  // did the kernel fail while it ran?

    // 4. Copy the result back, and compare it with the host's own.
    CHECK(cudaMemcpy(c, device_c, bytes, cudaMemcpyDeviceToHost));
    int wrong = 0;
    for (int i = 0; i < n; i++) {
        wrong += c[i] != a[i] + b[i];
    }
    printf("%d blocks of %d threads made %d sums: %d wrong\n", blocks, threads, n, wrong);

    // 5. Give the memory back.
    CHECK(cudaFree(device_a));
    CHECK(cudaFree(device_b));
    CHECK(cudaFree(device_c));
    free(a);
    free(b);
    free(c);
    return wrong == 0 ? 0 : 1;
}
