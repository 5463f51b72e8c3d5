/* The CUDA driver is loaded when the run starts, so building needs neither it nor a toolkit. */
#include "device.h"

#include <dlfcn.h>
#include <stdlib.h>

typedef void *handle;
typedef unsigned long long address;

/* The functions have the forms that they had in this version, whichever is installed. */
enum { FORMS_OF = 12000 };
enum { MOST_REGISTERS = 12, MAJOR = 75, MINOR = 76, MOST_SHARED = 97 }; /* CUdevice_attribute */
enum { MOST_DYNAMIC_SHARED = 8, NON_BLOCKING = 1, THREAD_LOCAL = 1 };

#define FUNCTIONS(F)                                                                               \
    F(cuDriverGetVersion, int *)                                                                   \
    F(cuInit, unsigned)                                                                            \
    F(cuDeviceGet, int *, int)                                                                     \
    F(cuDeviceGetAttribute, int *, int, int)                                                       \
    F(cuDevicePrimaryCtxRetain, handle *, int)                                                     \
    F(cuCtxPushCurrent, handle)                                                                    \
    F(cuStreamCreate, handle *, unsigned)                                                          \
    F(cuStreamSynchronize, handle)                                                                 \
    F(cuMemGetInfo, size_t *, size_t *)                                                            \
    F(cuMemAlloc, address *, size_t)                                                               \
    F(cuMemcpyHtoDAsync, address, const void *, size_t, handle)                                    \
    F(cuMemcpyDtoHAsync, void *, address, size_t, handle)                                          \
    F(cuModuleLoadData, handle *, const void *)                                                    \
    F(cuModuleGetFunction, handle *, handle, const char *)                                         \
    F(cuFuncSetAttribute, handle, int, int)                                                        \
    F(cuLaunchKernel, handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,          \
      unsigned, handle, void **, void **)                                                          \
    F(cuStreamBeginCapture, handle, int)                                                           \
    F(cuStreamEndCapture, handle, handle *)                                                        \
    F(cuGraphInstantiateWithFlags, handle *, handle, unsigned long long)                           \
    F(cuGraphDestroy, handle)                                                                      \
    F(cuGraphLaunch, handle, handle)

#define DECLARED(name, ...) static int (*name)(__VA_ARGS__);
FUNCTIONS(DECLARED)

static handle stream, *graphs;
static address memory;

static void require(int status, const char *name) {
    if (!status) return;
    presk_fail(NO_DEVICE, "the CUDA driver failed: `%s` answers error %d", name, status);
    exit(presk_report("train", NO_DEVICE));
}

#define CALL(name, ...) require(name(__VA_ARGS__), #name)

static void *allocated(size_t count, size_t size) {
    void *block = calloc(count + 1, size);
    if (!block) exit(presk_report("train", presk_fail(NO_DEVICE, "the host has too little memory")));
    return block;
}

static int is_older_than(int needed) {
    int version = 0;
    if (cuDriverGetVersion) CALL(cuDriverGetVersion, &version);
    if (version >= needed) return 0;
    return presk_fail(NO_DEVICE, "the NVIDIA driver is too old: this program needs one for CUDA %d.%d", needed / 1000,
                      needed % 1000 / 10);
}

static int load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    int (*find)(const char *, void **, int, uint64_t, int *), status;
    if (!library) return presk_fail(NO_DEVICE, "there is no CUDA device: no NVIDIA driver is installed");
    *(void **)&find = dlsym(library, "cuGetProcAddress_v2");
#define FOUND(name, ...) if (find) find(#name, (void **)&name, FORMS_OF, 0, NULL);
    FUNCTIONS(FOUND)
    if ((status = is_older_than(DEMANDS.driver))) return status;
    if ((status = cuInit(0))) return presk_fail(NO_DEVICE, "there is no CUDA device: the driver answers error %d", status);
    return 0;
}

static int attribute(int device, int which) {
    int value;
    CALL(cuDeviceGetAttribute, &value, which, device);
    return value;
}

static int falls_short(const char *what, size_t has, size_t needs) {
    if (has >= needs) return 0;
    return presk_fail(NO_DEVICE, "cuda:%d has %zu %s, and this program needs %zu", DEMANDS.ordinal, has, what, needs);
}

static handle recorded(const device_call *call, const handle *kernels) {
    handle graph, executable;
    int64_t *words = allocated(call->word_count, sizeof *words);
    for (size_t k = 0; k < call->word_count; k++) words[k] = call->words[k] + (int64_t)(call->is_offset[k] ? memory : 0);
    CALL(cuStreamBeginCapture, stream, THREAD_LOCAL);
    for (const grid *g = call->grids; g < call->grids + call->grid_count; g++) {
        void *parameter = words + g->start;
        CALL(cuLaunchKernel, kernels[g->kernel], g->blocks, 1, 1, (unsigned)DEMANDS.threads, 1, 1, g->shared, stream, &parameter, NULL);
    }
    CALL(cuStreamEndCapture, stream, &graph);
    CALL(cuGraphInstantiateWithFlags, &executable, graph, 0);
    CALL(cuGraphDestroy, graph);
    free(words);
    return executable;
}

static int open_device(void) {
    int failed = load_driver(), device;
    if (failed) return failed;
    if (cuDeviceGet(&device, DEMANDS.ordinal)) return presk_fail(NO_DEVICE, "there is no device cuda:%d", DEMANDS.ordinal);
    const int major = attribute(device, MAJOR);
    const image *code = DEMANDS.images, *end = code + DEMANDS.image_count;
    while (code < end && !(major == code->major || (code->is_ptx && major > code->major))) code++;
    if (code == end)
        return presk_fail(NO_DEVICE, "cuda:%d is sm_%d%d, and this program needs sm_%d0 or later", DEMANDS.ordinal, major,
                          attribute(device, MINOR), DEMANDS.images->major);
    if ((failed = is_older_than(code->driver))) return failed;

    handle context, module;
    size_t available, total;
    CALL(cuDevicePrimaryCtxRetain, &context, device);
    CALL(cuCtxPushCurrent, context);
    CALL(cuMemGetInfo, &available, &total);
    const size_t registers = (size_t)(code->registers * DEMANDS.threads);
    if ((failed = falls_short("registers for a block", (size_t)attribute(device, MOST_REGISTERS), registers)) ||
        (failed = falls_short("bytes of shared memory for a block", (size_t)attribute(device, MOST_SHARED), (size_t)DEMANDS.shared)) ||
        (failed = falls_short("bytes free", available, DEMANDS.arena)))
        return failed;

    CALL(cuMemAlloc, &memory, DEMANDS.arena);
    CALL(cuStreamCreate, &stream, NON_BLOCKING);
    CALL(cuModuleLoadData, &module, code->bytes);
    handle *kernels = allocated(DEMANDS.kernel_count, sizeof *kernels);
    for (size_t k = 0; k < DEMANDS.kernel_count; k++) {
        CALL(cuModuleGetFunction, &kernels[k], module, DEMANDS.kernels[k]);
        CALL(cuFuncSetAttribute, kernels[k], MOST_DYNAMIC_SHARED, DEMANDS.shared);
    }
    graphs = allocated(DEMANDS.call_count, sizeof *graphs);
    for (size_t k = 0; k < DEMANDS.call_count; k++)
        if (DEMANDS.calls[k]->grid_count) graphs[k] = recorded(DEMANDS.calls[k], kernels);
    free(kernels);
    return 0;
}

static void send_regions(const char *arena, const region *regions, size_t count) {
    for (const region *r = regions; count--; r++)
        if (r->n) CALL(cuMemcpyHtoDAsync, memory + r->offset, arena + r->offset, bytes_of(*r), stream);
}

/* Returns when all that came before is done too. */
static void fetch_regions(char *arena, const region *regions, size_t count) {
    for (const region *r = regions; count--; r++)
        if (r->n) CALL(cuMemcpyDtoHAsync, arena + r->offset, memory + r->offset, bytes_of(*r), stream);
    CALL(cuStreamSynchronize, stream);
}

void run_on_device(size_t number, char *arena, const double *scalars) {
    const device_call *call = DEMANDS.calls[number];
    if (call->scalars.n) CALL(cuMemcpyHtoDAsync, memory + call->scalars.offset, scalars, bytes_of(call->scalars), stream);
    send_regions(arena, call->sent, call->sent_count);
    if (graphs[number]) CALL(cuGraphLaunch, graphs[number], stream);
    fetch_regions(arena, call->fetched, call->fetched_count);
}

static void send_state(char *arena) { send_regions(arena, RUN.reads, RUN.read_count); }
static void fetch_state(char *arena) { fetch_regions(arena, RUN.writes, RUN.write_count); }

const device_hooks ON_DEVICE = {open_device, send_state, fetch_state};
