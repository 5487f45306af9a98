// One warp makes one shared-memory access: ACCESS, a piece of PTX. A lane whose address is
// negative takes no part, unless the instruction needs the WHOLE_WARP.
__global__ void bank_probe(const int* addresses, const char* source, uint4* out) {
    __shared__ alignas(128) char memory[8192];
    int address = addresses[threadIdx.x];
    unsigned at = __cvta_generic_to_shared(memory) + max(address, 0);
    uint4 v = make_uint4(address, address + 1, address + 2, address + 3);
    if (WHOLE_WARP || address >= 0) {
        asm volatile(ACCESS
                     : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
                     : "r"(at), "l"(source + WIDTH * threadIdx.x)
                     : "memory");
    }
    out[threadIdx.x] = v;
}
