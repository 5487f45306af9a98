// Linked into a program in place of the CUDA runtime. It sends each call to the simulator's
// process, and follows that process's orders until one of them is the call's result. Only calls
// that keep a thread's state, or that pass a struct, are written here: build.py forwards the rest.
#include <cuda_runtime_api.h>
#include <errno.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <initializer_list>
#include <mutex>

namespace {

// channel.py has the same layouts and numbers.
struct Call { char name[96]; long arguments[10]; void* stack[16]; };
struct Order { long verb, a, b, c; };
enum Verb { RETURN, READ, WRITE, PRINT, MAP, PROTECT, CALL, EXIT };

int channel, memory;  // a socket, and the file that holds the device's memory
std::recursive_mutex turn;
thread_local cudaError_t last_error;

void send_call(const Call& call) {
    while (send(channel, &call, sizeof call, MSG_NOSIGNAL) < 0)
        if (errno != EINTR) _exit(1);
}

long obey(const Order& o) {
    switch (o.verb) {
        // Unlike memcpy, these two fail on a bad address, and do not crash.
        case READ: return pwrite(memory, (void*)o.a, o.b, 0);
        case WRITE: return pread(memory, (void*)o.a, o.b, 0);
        case PRINT: return fwrite((void*)o.a, 1, o.b, stdout);
        case MAP:  // terabytes of it, which a core dump must not read
            return (long)mmap((void*)o.a, o.b, PROT_NONE, MAP_SHARED, memory, 0) != o.a ||
                   madvise((void*)o.a, o.b, MADV_DONTDUMP);
        case PROTECT: return mprotect((void*)o.a, o.b, o.c);
        case CALL: ((void (*)(long, long, long))o.a)(o.b, 0, o.c); return 0;
    }
    fflush(stdout);
    _exit(1);
}

long exchange(const char* name, const long (&arguments)[10]) {
    std::lock_guard<std::recursive_mutex> lock(turn);
    Call call = {};
    strncpy(call.name, name, sizeof call.name - 1);
    memcpy(call.arguments, arguments, sizeof arguments);
    backtrace(call.stack, 16);
    send_call(call);
    for (Order order;;) {
        ssize_t size = recv(channel, &order, sizeof order, 0);
        if (size < 0 && errno == EINTR) continue;
        if (size != sizeof order) _exit(1);
        if (order.verb == RETURN) return order.a;
        send_call({"", {obey(order)}, {}});
    }
}

void on_signal(int number, siginfo_t* about, void*) {
    if (exchange("signal", {number, (long)about->si_addr})) return;  // try the access again
    fflush(stdout);
    signal(number, SIG_DFL);
    raise(number);
}

__attribute__((constructor(101))) void start() {
    const char* files = getenv("WARPUP_FILES");
    if (!files || sscanf(files, "%d %d", &channel, &memory) != 2) _exit(1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setvbuf(stdout, nullptr, _IOLBF, 0);
    static char room[1 << 16];  // the handler must run even when the stack has overflowed
    stack_t stack = {room, 0, sizeof room};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigaction(number, &action, nullptr);
    exchange("start", {});
}

struct Configuration { dim3 grid, block; size_t shared; cudaStream_t stream; };
thread_local Configuration pending[16];  // a launch's arguments can hold another launch
thread_local int depth;

}  // namespace

long warpup_forward(const char* name, const long (&arguments)[10]) {
    long result = exchange(name, arguments);
    bool is_status = !strncmp(name, "cuda", 4) && strncmp(name, "cudaGetError", 12);
    if (is_status && result && result != cudaErrorNotReady) last_error = (cudaError_t)result;
    return result;
}

template <class... Arguments>
static cudaError_t forward(const char* name, Arguments... arguments) {
    return (cudaError_t)warpup_forward(name, {(long)arguments...});
}

extern "C" {

cudaError_t cudaPeekAtLastError() {
    forward("cudaPeekAtLastError");  // for a kernel's failure, which never clears
    return last_error;
}

cudaError_t cudaGetLastError() {
    cudaError_t error = cudaPeekAtLastError();
    last_error = cudaSuccess;
    return error;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    pending[depth++] = {grid, block, shared, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void* stream) {
    if (depth == 0) return last_error = cudaErrorMissingConfiguration;
    const Configuration& c = pending[--depth];
    *grid = c.grid, *block = c.block, *shared = c.shared, *(cudaStream_t*)stream = c.stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
    *kernel = function;
    return cudaSuccess;
}

#define LAUNCH(symbol, name)                                                                    \
    cudaError_t symbol(const void* f, dim3 g, dim3 b, void** arguments, size_t shared,          \
                       cudaStream_t stream) {                                                   \
        return forward(#name, f, g.x, g.y, g.z, b.x, b.y, b.z, arguments, shared, stream);      \
    }
LAUNCH(cudaLaunchKernel, cudaLaunchKernel)
LAUNCH(__cudaLaunchKernel, cudaLaunchKernel)
LAUNCH(cudaLaunchCooperativeKernel, cudaLaunchCooperativeKernel)

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* c, const void* f, void** arguments) {
    auto launch = cudaLaunchKernel;
    std::lock_guard<std::recursive_mutex> lock(turn);  // the attributes are for the next launch
    for (const cudaLaunchAttribute* a = c->attrs; a < c->attrs + c->numAttrs; a++) {
        if (a->id == cudaLaunchAttributeCooperative && a->val.cooperative)
            launch = cudaLaunchCooperativeKernel;
        if (a->id == cudaLaunchAttributeClusterDimension)
            forward("cluster", a->val.clusterDim.x, a->val.clusterDim.y, a->val.clusterDim.z);
        if (a->id == cudaLaunchAttributeProgrammaticStreamSerialization)
            forward("dependent", a->val.programmaticStreamSerializationAllowed);
    }
    return launch(f, c->gridDim, c->blockDim, arguments, c->dynamicSmemBytes, c->stream);
}

int cuTensorMapEncodeTiled(void* map, int type, int rank, void* address, void* shape, void* strides,
                           void* box, void* steps, int interleave, int swizzle, int, int fill) {
    return forward("cuTensorMapEncodeTiled", map, type, rank, address, shape, strides, box, steps,
                   swizzle | interleave << 8, fill);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult* found) {
    if (strcmp(name, "cuTensorMapEncodeTiled")) return forward(name);  // to be named as missing
    *function = (void*)cuTensorMapEncodeTiled;
    if (found) *found = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* p, cudaExtent e) {
    p->xsize = e.width, p->ysize = e.height;
    return forward("cudaMallocPitch", &p->ptr, &p->pitch, e.width, e.height * e.depth);
}

static char* slice(cudaPitchedPtr p, cudaPos at, size_t z) {
    return (char*)p.ptr + ((at.z + z) * p.ysize + at.y) * p.pitch + at.x;
}

cudaError_t cudaMemset3D(cudaPitchedPtr p, int value, cudaExtent e) {
    cudaError_t error = cudaSuccess;
    for (size_t z = 0; z < e.depth && !error; z++)
        error = forward("cudaMemset2D", slice(p, {}, z), p.pitch, value, e.width, e.height);
    return error;
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* c) {
    cudaError_t error = cudaSuccess;
    for (size_t z = 0; z < c->extent.depth && !error; z++)
        error = forward("cudaMemcpy2D", slice(c->dstPtr, c->dstPos, z), c->dstPtr.pitch,
                        slice(c->srcPtr, c->srcPos, z), c->srcPtr.pitch, c->extent.width,
                        c->extent.height, c->kind);
    return error;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* p, int device) {
    if (p) memset(p, 0, sizeof *p);
    if (cudaError_t error = forward("cudaGetDeviceProperties", p, device)) return error;
    size_t free;
    forward("cudaMemGetInfo", &free, &p->totalGlobalMem);
#define FIELD(field, name) p->field = exchange("attribute", {cudaDevAttr##name});
#define AXES(field, name) FIELD(field[0], name##X) FIELD(field[1], name##Y) FIELD(field[2], name##Z)
    FIELD(major, ComputeCapabilityMajor) FIELD(minor, ComputeCapabilityMinor)
    FIELD(multiProcessorCount, MultiProcessorCount) FIELD(warpSize, WarpSize)
    AXES(maxThreadsDim, MaxBlockDim) AXES(maxGridSize, MaxGridDim)
    FIELD(maxThreadsPerBlock, MaxThreadsPerBlock)
    FIELD(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor)
    FIELD(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor)
    FIELD(regsPerBlock, MaxRegistersPerBlock)
    FIELD(regsPerMultiprocessor, MaxRegistersPerMultiprocessor)
    FIELD(sharedMemPerBlock, MaxSharedMemoryPerBlock)
    FIELD(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin)
    FIELD(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor)
    FIELD(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock)
    FIELD(totalConstMem, TotalConstantMemory) FIELD(l2CacheSize, L2CacheSize)
    FIELD(memoryBusWidth, GlobalMemoryBusWidth) FIELD(memPitch, MaxPitch)
    FIELD(textureAlignment, TextureAlignment) FIELD(asyncEngineCount, AsyncEngineCount)
    FIELD(concurrentKernels, ConcurrentKernels) FIELD(canMapHostMemory, CanMapHostMemory)
    FIELD(unifiedAddressing, UnifiedAddressing) FIELD(managedMemory, ManagedMemory)
    FIELD(concurrentManagedAccess, ConcurrentManagedAccess)
    FIELD(clusterLaunch, ClusterLaunch)
    FIELD(cooperativeLaunch, CooperativeLaunch) FIELD(memoryPoolsSupported, MemoryPoolsSupported)
    FIELD(streamPrioritiesSupported, StreamPrioritiesSupported)
    FIELD(globalL1CacheSupported, GlobalL1CacheSupported)
    FIELD(localL1CacheSupported, LocalL1CacheSupported)
    return cudaSuccess;
}

}  // extern "C"
