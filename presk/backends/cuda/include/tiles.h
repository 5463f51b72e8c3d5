/* A product by tiles. A block takes a tile of the outputs and a thread a part of it, in registers.
 * Each output is one chain of fused multiply-adds by increasing depth, so no tile changes a bit.
 *
 * Operands 1 and 2 are the factors. Rows, columns, depth and batch are each any set of the axes,
 * given as a mask, so a convolution's windows are read where they lie. */
#ifndef PRESK_TILES_H
#define PRESK_TILES_H

#include "sums.h"

PRESK_INLINE float presk_multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
PRESK_INLINE double presk_multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }

/* A tile's LINES rows or columns, of which a thread has OWN. In the panel those lie in runs of up to
 * four, which one instruction loads. Neighbouring threads fetch neighbours in memory: along the depth
 * if the factor lies ALONG_DEPTH, and else along the lines. */
template <int LINES_, int OWN_, bool ALONG_DEPTH, uint64_t AXES_> struct presk_side {
    enum { LINES = LINES_, OWN = OWN_, THREADS = LINES / OWN, RUN = OWN < 4 ? OWN : 4 };
    static constexpr uint64_t AXES = AXES_;

    static int place(int thread, int k) { return k / RUN * RUN * THREADS + thread * RUN + k % RUN; }
    /* Neighbouring threads own neighbouring lines, so that their stores are side by side. */
    static int line(int thread, int k) { return k * THREADS + thread; }
    static int line_at(int place) { return line(place / RUN % THREADS, place / (RUN * THREADS) * RUN + place % RUN); }

    template <int DEEP> static int fetched_place(int k) {
        return ALONG_DEPTH ? (k * PRESK_THREADS + threadIdx.x) / DEEP : threadIdx.x % LINES;
    }
    template <int DEEP> static int fetched_term(int k) {
        return ALONG_DEPTH ? threadIdx.x % DEEP : (k * PRESK_THREADS + threadIdx.x) / LINES;
    }
};

/* One factor on its way through shared memory, DEEP terms at a time. */
template <typename REAL, typename SIDE, int OPERAND, int DEEP> struct presk_factor {
    enum { SHARE = SIDE::LINES * DEEP / PRESK_THREADS };
    struct __align__(16) Panel {
        REAL terms[DEEP][SIDE::LINES + 4];
        int64_t offsets[SIDE::LINES];
    };
    Panel &panel;
    REAL fetched[SHARE];

    /* Lines past the edge repeat the last one, and are not stored. */
    template <typename STEP> void locate(const STEP &step, int64_t start, int64_t first, int64_t lines) {
        if (threadIdx.x >= SIDE::LINES) return;
        const int64_t line = presk_least(first + SIDE::line_at(threadIdx.x), lines - 1);
        panel.offsets[threadIdx.x] = start + presk_offset_of<SIDE::AXES, OPERAND>(step, line);
    }

    template <uint64_t DEPTH, typename STEP, typename READ> void fetch(const STEP &step, READ read, int64_t first, int left) {
#pragma unroll
        for (int k = 0; k < SHARE; k++) {
            const int term = SIDE::template fetched_term<DEEP>(k);
            fetched[k] = 0;
            if (term < left)
                fetched[k] = read(panel.offsets[SIDE::template fetched_place<DEEP>(k)] +
                                  presk_offset_of<DEPTH, OPERAND>(step, first + term));
        }
    }

    void put() {
#pragma unroll
        for (int k = 0; k < SHARE; k++)
            panel.terms[SIDE::template fetched_term<DEEP>(k)][SIDE::template fetched_place<DEEP>(k)] = fetched[k];
    }
};

/* One item of a product: a tile, at one position of the batch, in one piece of the depth. With
 * TF32, tensor cores multiply the rounded factors, and the bits are no longer the program's. */
template <typename REAL, typename DOWN, typename ACROSS, int DEEP, uint64_t BATCH, uint64_t DEPTH, bool TF32>
struct presk_tile {
    static_assert(DOWN::THREADS * ACROSS::THREADS == PRESK_THREADS, "a thread for each part of the tile");
    typedef presk_factor<REAL, DOWN, 1, DEEP> A;
    typedef presk_factor<REAL, ACROSS, 2, DEEP> B;
    /* Tensor cores want a warp to be 8 threads down and 4 across. */
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int down = TF32 ? warp % (DOWN::THREADS / 8) * 8 + lane / 4 : threadIdx.x / ACROSS::THREADS;
    const int across = TF32 ? warp / (DOWN::THREADS / 8) * 4 + lane % 4 : threadIdx.x % ACROSS::THREADS;
    int64_t rows, columns, top, left, batch, piece;
    REAL sums[DOWN::OWN][ACROSS::OWN] = {};

    static int64_t along(int64_t lines, int tile) { return (lines + tile - 1) / tile; }

    template <typename STEP> static int64_t count(const STEP &step) {
        return step.pieces.count * presk_count_of<BATCH>(step) * along(presk_count_of<DOWN::AXES>(step), DOWN::LINES) *
               along(presk_count_of<ACROSS::AXES>(step), ACROSS::LINES);
    }

    template <typename STEP> presk_tile(const STEP &step, int64_t item) : piece(item) {
        rows = presk_count_of<DOWN::AXES>(step), columns = presk_count_of<ACROSS::AXES>(step);
        left = presk_peel(&piece, along(columns, ACROSS::LINES)) * ACROSS::LINES;
        top = presk_peel(&piece, along(rows, DOWN::LINES)) * DOWN::LINES;
        batch = presk_peel(&piece, presk_count_of<BATCH>(step));
    }

    /* Calls `visit(row, column, sum)` on the thread's outputs. The rows take turns at being the first,
     * so that a long epilogue is compiled for one row and the sums still stay in registers. */
    template <typename VISIT> void each(VISIT visit) {
#pragma unroll 1
        for (int i = 0; i < DOWN::OWN; i++) {
            const int64_t row = top + DOWN::line(down, i);
#pragma unroll
            for (int j = 0; j < ACROSS::OWN; j++) {
                REAL sum = sums[0][j];
                if (row < rows && left + ACROSS::line(across, j) < columns) visit(row, left + ACROSS::line(across, j), sum);
#pragma unroll
                for (int k = 1; k < DOWN::OWN; k++) sums[k - 1][j] = sums[k][j];
                sums[DOWN::OWN - 1][j] = sum;
            }
        }
    }

    void add_on_tensor_cores(const A &a, const B &b) {
        /* A GPU's own NaN is all ones, and rounding it up would carry into the sign. */
        auto rounded = [](float x) { return (presk_bits_of_float(x) + (x == x ? 0x1000u : 0)) & ~0x1FFFu; };
        const int owner = across - lane % 4 + lane / 8; /* Of the column whose terms this lane brings. */
#pragma unroll
        for (int k = lane % 4; k < DEEP + lane % 4; k += 8)
#pragma unroll
            for (int i = 0; i < DOWN::OWN; i += 2)
#pragma unroll
                for (int j = 0; j < ACROSS::OWN; j += 2) {
                    auto of_a = [&](int term, int row) { return rounded(a.panel.terms[term][DOWN::place(down, row)]); };
                    auto of_b = [&](int term) { return rounded(b.panel.terms[term][ACROSS::place(owner, j) + lane / 4 % 2]); };
                    presk_tf32_product({of_a(k, i), of_a(k, i + 1), of_a(k + 4, i), of_a(k + 4, i + 1)}, {of_b(k), of_b(k + 4)},
                                       &sums[i][j], &sums[i + 1][j]);
                }
    }

    /* Brings the piece's terms through shared memory, so many at a time, and calls `add` with their
     * number. Each `read` gives a factor's element at an offset. `publish` follows a thread's stores. */
    template <int TERMS, typename STEP, typename LEFT, typename RIGHT, typename READ_A, typename READ_B, typename PUBLISH, typename ADD>
    void pass_terms(const STEP &step, LEFT &a, RIGHT &b, READ_A read_a, READ_B read_b, PUBLISH publish, ADD add) {
        int64_t first, end;
        presk_terms_of(step.pieces, piece, presk_count_of<DEPTH>(step), &first, &end);
        a.locate(step, presk_offset_of<BATCH, 1>(step, batch), top, rows);
        b.locate(step, presk_offset_of<BATCH, 2>(step, batch), left, columns);
        __syncthreads();

        auto fetch = [&](int64_t from) {
            const int left = presk_least(end - from, TERMS);
            a.template fetch<DEPTH>(step, read_a, from, left), b.template fetch<DEPTH>(step, read_b, from, left);
        };
        for (fetch(first); first < end; first += TERMS) {
            a.put(), b.put(), publish();
            __syncthreads();
            fetch(first + TERMS);
            add(presk_least(end - first, TERMS));
            __syncthreads();
        }
    }

    template <typename STEP, typename READ_A, typename READ_B> void multiply(const STEP &step, READ_A read_a, READ_B read_b) {
        A a{*(typename A::Panel *)presk_shared};
        B b{*(typename B::Panel *)(presk_shared + sizeof(typename A::Panel))};
        auto add_term = [&](int k) {
#pragma unroll
            for (int i = 0; i < DOWN::OWN; i++)
#pragma unroll
                for (int j = 0; j < ACROSS::OWN; j++)
                    sums[i][j] = presk_multiply_add(a.panel.terms[k][DOWN::place(down, i)],
                                                    b.panel.terms[k][ACROSS::place(across, j)], sums[i][j]);
        };
        const bool has_outputs = top + down < rows && left + across < columns;
        pass_terms<DEEP>(step, a, b, read_a, read_b, [] {}, [&](int count) {
            /* Terms past the end are left out, since adding 0 would turn a sum of -0 into +0. */
            if constexpr (TF32) {
                add_on_tensor_cores(a, b);
            } else if (has_outputs && count == DEEP) {
#pragma unroll
                for (int k = 0; k < DEEP; k++) add_term(k);
            } else if (has_outputs) {
#pragma unroll 1
                for (int k = 0; k < count; k++) add_term(k);
            }
        });
    }
};

#endif
