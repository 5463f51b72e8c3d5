/* How a kernel's threads find their work. Every block has PRESK_THREADS of them, and a grid of any
 * size walks all the work, so no bit depends on the launch. */
#ifndef PRESK_GRID_H
#define PRESK_GRID_H

#define PRESK_CUDA
#include "kernel.h"

#define PRESK_GLOBAL extern "C" __global__ void __launch_bounds__(PRESK_THREADS)
enum { PRESK_THREADS = 256, PRESK_LANES = 16, PRESK_FOLDED = 32 };

/* The pieces of a sum, as in presk/lowering/graph/summation.py. If there are several, the sum of
 * piece j for output i goes to `partials[j * outputs + i]`. */
struct presk_pieces {
    int64_t count, line, piece, per_line, partials;
};

/* All are 64-bit words, in the order that presk/backends/cuda/launches.py writes. */
template <int OPERANDS, int RANK> struct presk_arguments {
    int64_t items; /* The threads' work, in the units of the kernel. */
    presk_pieces pieces;
    int64_t p[OPERANDS], n[RANK + 1], s[OPERANDS * (RANK + 1)];
};

PRESK_INLINE int64_t presk_thread() { return (int64_t)blockIdx.x * PRESK_THREADS + threadIdx.x; }
PRESK_INLINE int64_t presk_threads() { return (int64_t)gridDim.x * PRESK_THREADS; }

/* Takes the last digit off a number. A division of 32 bits is several times as fast as one of 64. */
PRESK_INLINE int64_t presk_peel(int64_t *rest, int64_t base) {
    int64_t whole = (*rest | base) >> 32 ? *rest / base : (uint32_t)*rest / (uint32_t)base;
    int64_t digit = *rest - whole * base;
    *rest = whole;
    return digit;
}

PRESK_INLINE void presk_terms_of(const presk_pieces &pieces, int64_t piece, int64_t *first, int64_t *end) {
    int64_t place = presk_peel(&piece, pieces.per_line) * pieces.piece, left = pieces.line - place;
    *first = piece * pieces.line + place;
    *end = *first + (left < pieces.piece ? left : pieces.piece);
}

template <typename REAL> PRESK_INLINE REAL presk_larger(REAL a, REAL b) { return b > a || b != b ? b : a; }

/* The lanes of each half of a warp fold at distances 8, 4, 2 and 1, into its first. Adding 0 drops
 * the sign of a zero maximum. */
template <bool ADDS, typename REAL> PRESK_INLINE REAL presk_fold_lanes(REAL x) {
#pragma unroll
    for (int apart = PRESK_LANES / 2; apart > 0; apart /= 2) {
        REAL other = __shfl_down_sync(0xFFFFFFFFu, x, apart, PRESK_LANES);
        x = ADDS ? x + other : presk_larger(x, other);
    }
    return x + 0;
}

/* Five levels of the tree over a long sum's pieces: each run of PRESK_FOLDED sums, which lie s[0]
 * elements apart, is added into its first. There are n[0] outputs, and n[1] sums of each. */
template <typename REAL> PRESK_INLINE void presk_fold_pieces(const presk_arguments<1, 1> &call) {
    for (int64_t item = presk_thread(); item < call.items; item += presk_threads()) {
        int64_t run = item, output = presk_peel(&run, call.n[0]), count = call.n[1] - run * PRESK_FOLDED;
        REAL *first = (REAL *)call.p[0] + run * PRESK_FOLDED * call.s[0] + output, sums[PRESK_FOLDED];
#pragma unroll
        for (int k = 0; k < PRESK_FOLDED; k++) sums[k] = k < count ? first[k * call.s[0]] : 0;
#pragma unroll
        for (int apart = 1; apart < PRESK_FOLDED; apart *= 2)
#pragma unroll
            for (int k = 0; k < PRESK_FOLDED; k += 2 * apart)
                if (k + apart < count) sums[k] = sums[k] + sums[k + apart];
        *first = sums[0];
    }
}

#endif
