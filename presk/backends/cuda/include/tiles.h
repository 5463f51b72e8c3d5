/* A product by tiles. A block takes TILE by TILE outputs and a thread a square of them, in registers.
 * Each output is one chain of fused multiply-adds by increasing depth, so no tile changes a bit.
 *
 * The operands are c, a and b. Rows, columns, depth and batch are each any set of the axes, given as
 * a mask, so a convolution's windows are read where they lie. */
#ifndef PRESK_TILES_H
#define PRESK_TILES_H

#include "grid.h"

enum { PRESK_SIDE = 16, PRESK_DEEP = 16 }; /* Threads along a tile's side; terms in shared memory. */

template <uint64_t AXES, int RANK> PRESK_INLINE int64_t presk_count_of(const presk_arguments<3, RANK> &call) {
    int64_t count = 1;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++)
        if (AXES >> axis & 1) count *= call.n[axis];
    return count;
}

/* An operand's offset at one of the positions of these axes, in row-major order. */
template <uint64_t AXES, int OPERAND, int RANK>
PRESK_INLINE int64_t presk_offset_of(const presk_arguments<3, RANK> &call, int64_t position) {
    int64_t offset = 0;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
        if (!(AXES >> axis & 1)) continue;
        bool is_first = !(AXES & ((1ull << axis) - 1));
        offset += (is_first ? position : presk_peel(&position, call.n[axis])) * call.s[OPERAND * (RANK + 1) + axis];
    }
    return offset;
}

PRESK_INLINE float presk_multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
PRESK_INLINE double presk_multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }

/* One factor on its way through shared memory. Neighbouring threads fetch neighbours in memory:
 * along the depth if it is ALONG_DEPTH, and else along the tile's lines. */
template <typename REAL, int TILE, int OPERAND, presk_dtype STORED, bool ALONG_DEPTH> struct presk_factor {
    enum { SHARE = TILE * PRESK_DEEP / PRESK_THREADS };
    REAL fetched[SHARE];

    static int line(int k) { return ALONG_DEPTH ? (k * PRESK_THREADS + threadIdx.x) / PRESK_DEEP : threadIdx.x % TILE; }
    static int term(int k) { return ALONG_DEPTH ? threadIdx.x % PRESK_DEEP : (k * PRESK_THREADS + threadIdx.x) / TILE; }

    template <uint64_t DEPTH, int RANK>
    void fetch(const presk_arguments<3, RANK> &call, const int64_t *lines, int64_t first, int64_t end) {
        const void *start = (const void *)call.p[OPERAND];
#pragma unroll
        for (int k = 0; k < SHARE; k++) {
            fetched[k] = 0;
            if (first + term(k) >= end) continue;
            int64_t at = lines[line(k)] + presk_offset_of<DEPTH, OPERAND>(call, first + term(k));
            fetched[k] = STORED == PRESK_F64 ? ((const REAL *)start)[at] : presk_float_at(STORED, start, at);
        }
    }

    void put(REAL (*panel)[TILE + 4]) const {
#pragma unroll
        for (int k = 0; k < SHARE; k++) panel[term(k)][line(k)] = fetched[k];
    }
};

/* A thread's lines come in runs of four, which one instruction loads. */
PRESK_INLINE int presk_own_line(int thread, int k) { return k / 4 * 4 * PRESK_SIDE + thread * 4 + k % 4; }

template <typename REAL, int TILE, uint64_t BATCH, uint64_t ROWS, uint64_t COLUMNS, uint64_t DEPTH,
          presk_dtype A, bool A_ALONG_DEPTH, presk_dtype B, bool B_ALONG_DEPTH, int RANK>
PRESK_INLINE void presk_product(const presk_arguments<3, RANK> &call) {
    enum { OWN = TILE / PRESK_SIDE };
    __shared__ __align__(16) REAL a_panel[PRESK_DEEP][TILE + 4], b_panel[PRESK_DEEP][TILE + 4];
    __shared__ int64_t a_rows[TILE], c_rows[TILE], b_columns[TILE], c_columns[TILE];
    const int64_t batches = presk_count_of<BATCH>(call), rows = presk_count_of<ROWS>(call);
    const int64_t columns = presk_count_of<COLUMNS>(call);
    const int t = threadIdx.x, down = t / PRESK_SIDE, across = t % PRESK_SIDE;

    for (int64_t item = blockIdx.x; item < call.items; item += gridDim.x) {
        int64_t piece = item, first, end;
        const int64_t left = presk_peel(&piece, (columns + TILE - 1) / TILE) * TILE;
        const int64_t top = presk_peel(&piece, (rows + TILE - 1) / TILE) * TILE;
        const int64_t batch = presk_peel(&piece, batches);
        presk_terms_of(call.pieces, piece, &first, &end);
        const bool is_partial = call.pieces.count > 1;
        if (t < TILE) {
            /* Lines past the edge repeat the last one, and are not stored. */
            int64_t row = top + t < rows ? top + t : rows - 1, column = left + t < columns ? left + t : columns - 1;
            a_rows[t] = presk_offset_of<BATCH, 1>(call, batch) + presk_offset_of<ROWS, 1>(call, row);
            b_columns[t] = presk_offset_of<BATCH, 2>(call, batch) + presk_offset_of<COLUMNS, 2>(call, column);
            c_rows[t] = is_partial ? ((piece * batches + batch) * rows + row) * columns
                                   : presk_offset_of<BATCH, 0>(call, batch) + presk_offset_of<ROWS, 0>(call, row);
            c_columns[t] = is_partial ? column : presk_offset_of<COLUMNS, 0>(call, column);
        }
        __syncthreads();

        REAL sums[OWN][OWN] = {};
        presk_factor<REAL, TILE, 1, A, A_ALONG_DEPTH> a;
        presk_factor<REAL, TILE, 2, B, B_ALONG_DEPTH> b;
        auto add_term = [&](int k) {
#pragma unroll
            for (int i = 0; i < OWN; i++)
#pragma unroll
                for (int j = 0; j < OWN; j++)
                    sums[i][j] = presk_multiply_add(a_panel[k][presk_own_line(down, i)],
                                                    b_panel[k][presk_own_line(across, j)], sums[i][j]);
        };
        a.template fetch<DEPTH>(call, a_rows, first, end), b.template fetch<DEPTH>(call, b_columns, first, end);
        for (; first < end; first += PRESK_DEEP) {
            a.put(a_panel), b.put(b_panel);
            __syncthreads();
            a.template fetch<DEPTH>(call, a_rows, first + PRESK_DEEP, end);
            b.template fetch<DEPTH>(call, b_columns, first + PRESK_DEEP, end);
            /* Terms past the end are left out, since adding 0 would turn a sum of -0 into +0. */
            if (end - first >= PRESK_DEEP) {
#pragma unroll
                for (int k = 0; k < PRESK_DEEP; k++) add_term(k);
            } else {
#pragma unroll 1
                for (int k = 0; k < end - first; k++) add_term(k);
            }
            __syncthreads();
        }

        REAL *c = (REAL *)(is_partial ? call.pieces.partials : call.p[0]);
#pragma unroll
        for (int i = 0; i < OWN; i++)
#pragma unroll
            for (int j = 0; j < OWN; j++) {
                int row = presk_own_line(down, i), column = presk_own_line(across, j);
                if (top + row < rows && left + column < columns) c[c_rows[row] + c_columns[column]] = sums[i][j];
            }
        __syncthreads();
    }
}

#endif
