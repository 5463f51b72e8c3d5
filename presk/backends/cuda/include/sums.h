/* Sums and choices whose terms several threads share, each in the order that fixes its bits. */
#ifndef PRESK_SUMS_H
#define PRESK_SUMS_H

#include "grid.h"

enum { PRESK_FOLDED = 32 };

template <typename REAL> PRESK_INLINE REAL presk_larger(REAL a, REAL b) { return b > a || b != b ? b : a; }

/* The lanes of half a warp fold at distances 8, 4, 2 and 1, and each gets the result. Adding 0 drops
 * the sign of a zero maximum. */
template <bool ADDS, typename REAL> PRESK_INLINE REAL presk_fold_lanes(REAL x) {
#pragma unroll
    for (int apart = PRESK_LANES / 2; apart > 0; apart /= 2) {
        REAL other = __shfl_xor_sync(0xFFFFu << (threadIdx.x & PRESK_LANES), x, apart);
        x = ADDS ? x + other : presk_larger(x, other);
    }
    return x + 0;
}

/* Five levels of the tree over a long sum's pieces. The first axis counts runs of PRESK_FOLDED sums,
 * of which there are n[RANK], along the last stride of operand 1. */
template <typename REAL, int RANK> PRESK_INLINE void presk_fold_pieces(presk_team team, const presk_arguments<2, RANK> &step) {
    const uint64_t ALL = (1ull << RANK) - 1;
    const int64_t outputs = presk_count_of<ALL - 1>(step), apart = step.s[2 * RANK + 1];
    for (int64_t item = team.thread(); item < step.n[0] * outputs; item += team.threads()) {
        int64_t run = item;
        presk_peel(&run, outputs);
        const int64_t count = step.n[RANK] - run * PRESK_FOLDED;
        const REAL *first = (const REAL *)step.p[1] + presk_offset_of<ALL, 1>(step, item);
        REAL sums[PRESK_FOLDED];
#pragma unroll
        for (int k = 0; k < PRESK_FOLDED; k++) sums[k] = k < count ? first[k * apart] : 0;
#pragma unroll
        for (int gap = 1; gap < PRESK_FOLDED; gap *= 2)
#pragma unroll
            for (int k = 0; k < PRESK_FOLDED; k += 2 * gap)
                if (k + gap < count) sums[k] = sums[k] + sums[k + gap];
        ((REAL *)step.p[0])[presk_offset_of<ALL, 0>(step, item)] = sums[0];
    }
}

/* Prefix sums along the last axis, with a thread for each block of `prefix.h`. Operand 2 has a word
 * for each block. It is first written with their TOTALS, and later read when those are scanned. */
template <typename REAL, bool TOTALS, int RANK>
PRESK_INLINE void presk_scan_blocks(presk_team team, const presk_arguments<3, RANK> &step) {
    enum { AHEAD = 16 };
    const uint64_t ROWS = (1ull << (RANK - 1)) - 1;
    const int64_t n = step.n[RANK - 1], blocks = (n + PRESK_PREFIX_BLOCK - 1) / PRESK_PREFIX_BLOCK;
    const int64_t y_step = step.s[RANK - 1], x_step = step.s[2 * RANK];
    for (int64_t item = team.thread(); item < presk_count_of<ROWS>(step) * blocks; item += team.threads()) {
        int64_t row = item, block = presk_peel(&row, blocks), end = presk_least(n, (block + 1) * PRESK_PREFIX_BLOCK);
        const REAL *x = (const REAL *)step.p[1] + presk_offset_of<ROWS, 1>(step, row);
        REAL *y = (REAL *)step.p[0] + presk_offset_of<ROWS, 0>(step, row), *totals = (REAL *)step.p[2];
        REAL sum = 0, before = !TOTALS && block ? totals[item - 1] : 0, terms[AHEAD];
        for (int64_t i = block * PRESK_PREFIX_BLOCK; i < end; i += AHEAD) {
#pragma unroll
            for (int k = 0; k < AHEAD; k++) terms[k] = i + k < end ? x[(i + k) * x_step] : 0;
#pragma unroll
            for (int k = 0; k < AHEAD; k++) {
                sum += terms[k];
                if (!TOTALS && i + k < end) y[(i + k) * y_step] = sum + before;
            }
        }
        if (TOTALS) totals[item] = sum;
    }
}

struct presk_votes {
    double values[PRESK_THREADS];
    int64_t places[PRESK_THREADS];
};

/* The place of the last of a row's largest elements, where a NaN counts as minus infinity. */
PRESK_INLINE int64_t presk_largest_of(const double *x, int64_t stride, int64_t n, double *top) {
    presk_votes &votes = *(presk_votes *)presk_shared;
    int64_t found = -1;
    auto take = [&](double value, int64_t place) {
        if (value > *top || (value == *top && place > found)) *top = value, found = place;
    };
    *top = -PRESK_INFINITY;
#pragma unroll 8
    for (int64_t i = threadIdx.x; i < n; i += PRESK_THREADS) take(x[i * stride] == x[i * stride] ? x[i * stride] : -PRESK_INFINITY, i);
    votes.values[threadIdx.x] = *top, votes.places[threadIdx.x] = found;
    __syncthreads();
    for (int k = 0; k < PRESK_THREADS; k++) take(votes.values[k], votes.places[k]);
    __syncthreads();
    return found;
}

/* Adds the terms in order, which all the threads compute, until their sum passes the limit. Gives
 * the place of the term with which it does, or else the last. */
template <typename TERM> PRESK_INLINE int64_t presk_add_until(int64_t n, TERM term, double limit, double *sum) {
    double *terms = ((presk_votes *)presk_shared)->values;
    int64_t found = -1;
    *sum = 0;
    for (int64_t first = 0; first < n && found < 0; first += PRESK_THREADS) {
        terms[threadIdx.x] = first + threadIdx.x < n ? term(first + threadIdx.x) : 0;
        __syncthreads();
#pragma unroll 16
        for (int k = 0; k < PRESK_THREADS; k++) {
            *sum += terms[k];
            if (limit < *sum && found < 0) found = first + k;
        }
        __syncthreads();
    }
    return found < 0 ? n - 1 : found;
}

/* `presk_argmax` or, with a third operand, `presk_pick` of long rows, with a block for each. */
template <int OPERANDS, int RANK> PRESK_INLINE void presk_choose_in_rows(presk_team team, const presk_arguments<OPERANDS, RANK> &step) {
    const uint64_t ROWS = (1ull << (RANK - 1)) - 1;
    const int64_t n = step.n[RANK - 1], stride = step.s[2 * RANK];
    for (int64_t row = team.block; row < presk_count_of<ROWS>(step); row += team.blocks) {
        const double *x = (const double *)step.p[1] + presk_offset_of<ROWS, 1>(step, row);
        double top, total, passed;
        int64_t chosen = presk_largest_of(x, stride, n, &top);
        if constexpr (OPERANDS == 3) {
            const double draw = ((const double *)step.p[2])[presk_offset_of<ROWS, 2>(step, row)];
            presk_add_until(n, [&](int64_t i) { return presk_exp(x[i * stride] - top); }, PRESK_INFINITY, &total);
            chosen = presk_add_until(n, [&](int64_t i) { return presk_exp(x[i * stride] - top) / total; }, draw, &passed);
        }
        if (threadIdx.x == 0) ((int64_t *)step.p[0])[presk_offset_of<ROWS, 0>(step, row)] = chosen;
    }
}

/* Sets the word that stops a training step's update, as presk/running/train/divergence.py would.
 * The operands are that word, the loss and the gradient's sum of squares. n[0] has the bits of the
 * largest norm. */
template <presk_dtype LOSS> PRESK_INLINE void presk_gate(presk_team team, const presk_arguments<3, 0> &step) {
    if (team.thread()) return;
    double largest, loss = LOSS == PRESK_F64 ? *(const double *)step.p[1] : presk_float_at(LOSS, (const void *)step.p[1], 0);
    memcpy(&largest, &step.n[0], sizeof largest);
    *(int64_t *)step.p[0] = !(loss - loss == 0 && __builtin_sqrt(*(const double *)step.p[2]) <= largest);
}

#endif
