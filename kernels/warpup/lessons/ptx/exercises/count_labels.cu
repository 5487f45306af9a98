constexpr int LABELS = 8;

// labels is (rows, 32), and counts is (LABELS, 32). One block of 32 threads.
__global__ void count_labels(const int* labels, int* counts, int rows) {
    int seen[LABELS] = {};
    for (int row = 0; row < rows; row++) {
        int label = labels[32 * row + threadIdx.x];
        // BEGIN SOLUTION
        // START: seen[label]++;
        #pragma unroll
        for (int j = 0; j < LABELS; j++) seen[j] += label == j;
        // END SOLUTION
    }
    for (int j = 0; j < LABELS; j++) counts[32 * j + threadIdx.x] = seen[j];
}
