/* Sums and choices whose terms several threads share, each in the order that fixes its bits. */
#ifndef PRESK_SUMS_H
#define PRESK_SUMS_H

#include "grid.h"

enum { PRESK_FOLDED = 32, PRESK_SCANNED = 32 };

template <typename REAL> PRESK_INLINE REAL presk_larger(REAL a, REAL b) { return b > a || b != b ? b : a; }

/* A sum has 16 lanes, even if a whole warp has its terms. Each lane of the first half then adds its own
 * term and that of the second half, whose totals mean nothing. */
template <int WIDTH, typename REAL> PRESK_INLINE REAL presk_add_in_lanes(REAL total, REAL term) {
    return WIDTH == PRESK_LANES ? total + term : total + term + __shfl_xor_sync(~0u, term, PRESK_LANES);
}

/* The lanes fold at distances 8, 4, 2 and 1, and all WIDTH threads get the result. Adding 0 drops the
 * sign of a zero. */
template <bool ADDS, int WIDTH, typename REAL> PRESK_INLINE REAL presk_fold_lanes(REAL x) {
    const unsigned threads = WIDTH == PRESK_LANES ? 0xFFFFu << (threadIdx.x & PRESK_LANES) : ~0u;
    if (WIDTH > PRESK_LANES) {
        const REAL other = __shfl_xor_sync(threads, x, PRESK_LANES);
        x = !ADDS ? presk_larger(x, other) : threadIdx.x & PRESK_LANES ? other : x;
    }
#pragma unroll
    for (int apart = PRESK_LANES / 2; apart > 0; apart /= 2) {
        const REAL other = __shfl_xor_sync(threads, x, apart);
        x = ADDS ? x + other : presk_larger(x, other);
    }
    return x + 0;
}

template <typename REAL> PRESK_INLINE REAL presk_fold_own_lanes(REAL (&lanes)[PRESK_LANES]) {
#pragma unroll
    for (int apart = PRESK_LANES / 2; apart > 0; apart /= 2)
#pragma unroll
        for (int k = 0; k < apart; k++) lanes[k] += lanes[k + apart];
    return lanes[0] + 0;
}

template <int MOST, typename REAL> PRESK_INLINE REAL presk_tree_of(const REAL *first, int64_t apart, int count) {
    REAL sums[MOST];
#pragma unroll
    for (int k = 0; k < MOST; k++) sums[k] = k < count ? first[k * apart] : 0;
#pragma unroll
    for (int gap = 1; gap < MOST; gap *= 2)
#pragma unroll
        for (int k = 0; k < MOST; k += 2 * gap)
            if (k + gap < count) sums[k] = sums[k] + sums[k + gap];
    return sums[0];
}

/* Five levels of the tree over a long sum's pieces. The first axis counts runs of PRESK_FOLDED sums,
 * of which there are n[RANK], along the last stride of operand 1. */
template <typename REAL, int RANK> PRESK_INLINE void presk_fold_pieces(presk_team team, const presk_arguments<2, RANK> &step) {
    const uint64_t ALL = (1ull << RANK) - 1;
    const int64_t outputs = presk_count_of<ALL - 1>(step), apart = step.s[2 * RANK + 1];
    for (int64_t item = team.thread(); item < step.n[0] * outputs; item += team.threads()) {
        int64_t output = item, run = 0;
        if (step.n[0] > 1) run = item, output = presk_peel(&run, outputs);
        const int count = presk_least(step.n[RANK] - run * PRESK_FOLDED, PRESK_FOLDED);
        const REAL *first = (const REAL *)step.p[1] + run * step.s[RANK + 1] + presk_offset_of<ALL - 1, 1>(step, output);
        ((REAL *)step.p[0])[run * step.s[0] + presk_offset_of<ALL - 1, 0>(step, output)] =
            count <= 4 ? presk_tree_of<4>(first, apart, count) : presk_tree_of<PRESK_FOLDED>(first, apart, count);
    }
}

/* Calls `take` on each term whose row is of this class, in order. The lanes of the warp must agree on
 * the class and on the rows, and share the search. */
template <typename ROW, typename TAKE> PRESK_INLINE void presk_terms_of_class(int64_t own, int64_t classes, int64_t terms, ROW row_of, TAKE take) {
    enum { AHEAD = 16 };
    const int lane = presk_lane<PRESK_WARP>();
    for (int64_t first = 0; first < terms; first += AHEAD * PRESK_WARP) {
        const int left = presk_least(terms - first, AHEAD * PRESK_WARP) - lane;
        int64_t rows[AHEAD] = {};
        unsigned kept = 0; /* Lane k keeps the terms that the warp finds in its turn k. */
#pragma unroll
        for (int k = 0; k < AHEAD; k++)
            if (k * PRESK_WARP < left) rows[k] = row_of(first + lane + k * PRESK_WARP);
#pragma unroll
        for (int k = 0; k < AHEAD; k++) {
            const unsigned found = __ballot_sync(~0u, k * PRESK_WARP < left && (rows[k] & (classes - 1)) == own);
            if (lane == k) kept = found;
        }
        for (unsigned turns = __ballot_sync(~0u, kept); turns; turns &= turns - 1) {
            const int k = __ffs(turns) - 1;
            for (unsigned found = __shfl_sync(~0u, kept, k); found; found &= found - 1) take(first + k * PRESK_WARP + __ffs(found) - 1);
        }
    }
}

/* Prefix sums along the last axis. The threads bring PRESK_SCANNED blocks of `prefix.h` into shared
 * memory, where one passes over each. Operand 2 has a word for each block. It is first written with
 * their TOTALS, and later read when those are scanned. */
template <typename REAL, bool TOTALS, int RANK>
PRESK_INLINE void presk_scan_blocks(presk_team team, const presk_arguments<3, RANK> &step) {
    enum { BLOCK = PRESK_PREFIX_BLOCK };
    const uint64_t ROWS = (1ull << (RANK - 1)) - 1;
    const int64_t n = step.n[RANK - 1], blocks = (n + BLOCK - 1) / BLOCK, items = presk_count_of<ROWS>(step) * blocks;
    REAL(*const terms)[BLOCK + 1] = (REAL(*)[BLOCK + 1])presk_shared, *const totals = (REAL *)step.p[2];
    for (int64_t first = team.block * PRESK_SCANNED; first < items; first += team.blocks * PRESK_SCANNED) {
        const int count = presk_least(items - first, PRESK_SCANNED);
        /* A warp for each block. `visit` gets a term in shared memory, its row and place, and the total before it. */
        auto each = [&](bool has_totals, auto visit) {
#pragma unroll 1
            for (int own = threadIdx.x / PRESK_WARP; own < count; own += PRESK_THREADS / PRESK_WARP) {
                int64_t row = first + own, block = presk_peel(&row, blocks);
                const REAL before = has_totals && block ? totals[first + own - 1] : 0;
#pragma unroll
                for (int k = 0; k < BLOCK; k += PRESK_WARP) {
                    const int i = k + threadIdx.x % PRESK_WARP;
                    visit(&terms[own][i], row, block * BLOCK + i, before);
                }
            }
        };
        each(false, [&](REAL *term, int64_t row, int64_t i, REAL) {
            presk_copy(term, (const REAL *)step.p[1] + presk_offset_of<ROWS, 1>(step, row) + i * step.s[2 * RANK], i < n);
        });
        presk_send_copies(), presk_await_copies<0>();
        __syncthreads();
        if (threadIdx.x < count) {
            REAL sum = 0, *const own = terms[threadIdx.x];
#pragma unroll 64
            for (int i = 0; i < BLOCK; i++) {
                sum += own[i];
                if (!TOTALS) own[i] = sum;
            }
            if (TOTALS) totals[first + threadIdx.x] = sum;
        }
        __syncthreads();
        if (!TOTALS)
            each(true, [&](REAL *term, int64_t row, int64_t i, REAL before) {
                if (i < n) ((REAL *)step.p[0])[presk_offset_of<ROWS, 0>(step, row) + i * step.s[RANK - 1]] = *term + before;
            });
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
    for (int k = threadIdx.x % PRESK_WARP; k < PRESK_THREADS; k += PRESK_WARP) take(votes.values[k], votes.places[k]);
    for (int apart = PRESK_WARP / 2; apart > 0; apart /= 2) take(__shfl_xor_sync(~0u, *top, apart), __shfl_xor_sync(~0u, found, apart));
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
