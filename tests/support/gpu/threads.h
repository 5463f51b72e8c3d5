/* CUDA's keywords and intrinsics for a host compiler. machine.cpp implements them. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "operands.h"

struct simulated_index {
    unsigned x;
};
extern "C" {
extern simulated_index simulated_indices[3];
void simulated_barrier(int line);
uint64_t simulated_shuffle(uint64_t bits, int apart, unsigned mask);
/* As in nvrtc.h, but for the roundings of its sums. */
void presk_tf32_product(const uint32_t (&a)[4], const uint32_t (&b)[2], float *upper, float *lower);
/* An instruction of that chip. `shared` is null, unless it reads b there. */
void simulated_product(int chip, presk_operand left, presk_operand right, const uint32_t *a, const uint32_t *b,
                       const uint32_t *shared, float *upper, float *lower);
void presk_share_with_warpgroups();
/* Each lane gets the rows that all of its warp name. */
void simulated_rows(const uint32_t *row, const uint32_t **rows);
void simulated_copy(void *to, const void *from, int64_t size);
void presk_send_copies();
void simulated_await(size_t latest);
void simulated_constant(const void *at, int64_t size);
extern char __ehdr_start[], _end[];
}

#define threadIdx simulated_indices[0]
#define blockIdx simulated_indices[1]
#define gridDim simulated_indices[2]
#define __global__
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
/* machine.cpp has the one array that is declared so. */
#define __shared__
#define __syncthreads() simulated_barrier(__LINE__)

template <typename T> T __shfl_xor_sync(unsigned mask, T x, int apart) {
    uint64_t bits = 0;
    memcpy(&bits, &x, sizeof x);
    bits = simulated_shuffle(bits, apart, mask);
    memcpy(&x, &bits, sizeof x);
    return x;
}

template <typename T> T __shfl_sync(unsigned mask, T x, int lane) { return __shfl_xor_sync(mask, x, lane ^ threadIdx.x % 32); }

inline unsigned __ballot_sync(unsigned mask, bool holds) {
    unsigned bits = (unsigned)holds << threadIdx.x % 32;
    for (int apart = 1; apart < 32; apart *= 2) bits |= __shfl_xor_sync(mask, bits, apart);
    return bits;
}

#define __ffs __builtin_ffs

template <typename T> void presk_copy(T *to, const T *from, bool is_read) { simulated_copy(to, is_read ? from : nullptr, sizeof(T)); }
template <int LATEST> void presk_await_copies() { simulated_await(LATEST); }

template <bool TRANSPOSE> void presk_load_matrices(const uint32_t *row, uint32_t (&words)[4]) {
    const uint32_t *rows[32];
    simulated_rows(row, rows);
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    auto half = [&](int row) { return rows[row][g / 2] >> g % 2 * 16 & 0xFFFF; };
    for (int m = 0; m < 4; m++) words[m] = TRANSPOSE ? half(8 * m + 2 * t) | half(8 * m + 2 * t + 1) << 16 : rows[8 * m + g][t];
}

template <typename T> T __ldg(const T *at) {
    simulated_constant(at, sizeof(T));
    return *at;
}

#ifdef PRESK_ARCHITECTURE
template <presk_operand TYPE> void presk_warp_product(const uint32_t (&a)[4], const uint32_t (&b)[2], float *upper, float *lower) {
    simulated_product(PRESK_ARCHITECTURE, TYPE, TYPE, a, b, nullptr, upper, lower);
}

template <presk_operand LEFT, presk_operand RIGHT>
void presk_warpgroup_product(const uint32_t (&a)[4], const uint32_t *b, float *upper, float *lower) {
    simulated_product(PRESK_ARCHITECTURE, LEFT, RIGHT, a, nullptr, b, upper, lower);
}
#endif

struct simulated_kernel {
    void (*run)(const void *argument);
    int64_t argument_bytes;
    const char *constants, *end;
};

template <typename ARGUMENT> ARGUMENT simulated_argument(void (*)(ARGUMENT));

#define SIMULATE(name)                                                                            \
    typedef decltype(simulated_argument(name)) name##_argument;                                   \
    static void name##_run(const void *argument) { name(*(const name##_argument *)argument); }    \
    extern "C" const simulated_kernel name##_simulated = {name##_run, sizeof(name##_argument),    \
                                                          __ehdr_start, _end};
