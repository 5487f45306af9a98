__global__ void gelu(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float v = x[i];
    // BEGIN SOLUTION
    // START: float inner = 0.7978845608 * (v + 0.044715 * v * v * v);
    // START: y[i] = 0.5 * v * (1 + tanh(inner));
    float inner = 0.7978845608f * (v + 0.044715f * v * v * v);
    y[i] = 0.5f * v * (1 + tanhf(inner));
    // END SOLUTION
}
