__global__ void take_seats(int* warp, int* lane) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    // BEGIN SOLUTION
    // START: warp[i] = i / 32;  // Mend these two lines.
    // START: lane[i] = i % 32;
    warp[i] = threadIdx.x / 32;
    lane[i] = threadIdx.x % 32;
    // END SOLUTION
}
