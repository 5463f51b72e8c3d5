/* CUDA's keywords and intrinsics for a host compiler. machine.cpp implements them. */
#include <math.h>
#include <stdint.h>
#include <string.h>

struct simulated_index {
    unsigned x;
};
extern "C" {
extern simulated_index simulated_indices[3];
void simulated_barrier(int line);
uint64_t simulated_shuffle(uint64_t bits, int apart, int width);
extern char __ehdr_start[], __bss_start[], _end[];
}

#define threadIdx simulated_indices[0]
#define blockIdx simulated_indices[1]
#define gridDim simulated_indices[2]
#define __global__
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
/* So a module's zeroed data is its shared memory. */
#define __shared__ static
#define __syncthreads() simulated_barrier(__LINE__)

template <typename T> T __shfl_down_sync(unsigned mask, T x, int apart, int width) {
    uint64_t bits = 0;
    memcpy(&bits, &x, sizeof x);
    bits = simulated_shuffle(bits, apart, mask == 0xFFFFFFFFu ? width : 0);
    memcpy(&x, &bits, sizeof x);
    return x;
}

struct simulated_kernel {
    void (*run)(const void *argument);
    int64_t argument_bytes;
    const char *constants, *shared, *end;
};

template <typename ARGUMENT> ARGUMENT simulated_argument(void (*)(ARGUMENT));

#define SIMULATE(name)                                                                            \
    typedef decltype(simulated_argument(name)) name##_argument;                                   \
    static void name##_run(const void *argument) { name(*(const name##_argument *)argument); }    \
    extern "C" const simulated_kernel name##_simulated = {name##_run, sizeof(name##_argument),    \
                                                          __ehdr_start, __bss_start, _end};
