/* A product by tiles. A block takes a tile of the outputs and a thread a part of it, in registers.
 * Each output is one chain of fused multiply-adds by increasing depth, so no tile changes a bit.
 *
 * Operands 1 and 2 are the factors. Rows, columns, depth and batch are each any set of the axes,
 * given as a mask, so a convolution's windows are read where they lie. Their terms pass through a
 * ring of STAGES panels in shared memory, and the later ones are on their way while one is multiplied. */
#ifndef PRESK_TILES_H
#define PRESK_TILES_H

#include "sums.h"

PRESK_INLINE float presk_multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
PRESK_INLINE double presk_multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }

constexpr bool presk_is_one_axis(uint64_t axes) { return axes && !(axes & (axes - 1)); }

/* A tile's LINES rows or columns, of which a thread has OWN. Those lie in runs of up to
 * four, which one instruction loads. Neighbouring threads fetch neighbours in memory: along the depth
 * if the factor lies ALONG_DEPTH, and else along the lines. One that IS_COPIED needs no conversion. */
template <int LINES_, int OWN_, bool ALONG_DEPTH_, bool IS_COPIED_, uint64_t AXES_> struct presk_side {
    enum { LINES = LINES_, OWN = OWN_, THREADS = LINES / OWN, RUN = OWN % 4 == 0 ? 4 : OWN % 2 == 0 ? 2 : 1 };
    static constexpr bool ALONG_DEPTH = ALONG_DEPTH_, IS_COPIED = IS_COPIED_;
    static constexpr uint64_t AXES = AXES_;

    static unsigned line(unsigned thread, unsigned k) { return k / RUN * RUN * THREADS + thread * RUN + k % RUN; }
};

/* One factor on its way through shared memory, DEEP terms at a time. The threads stand WIDE along
 * the lines, and each fetches some terms of some lines. */
template <typename REAL, typename SIDE, int OPERAND, int DEEP, uint64_t DEPTH> struct presk_factor {
    static constexpr bool IS_FLAT = presk_is_one_axis(DEPTH);
    /* A thread's lines each take a register, and its terms each a shuffle unless the depth is flat. */
    enum { WIDEST = SIDE::LINES & -SIDE::LINES, WIDE = (SIDE::ALONG_DEPTH || !IS_FLAT) && WIDEST > 32 ? 32 : WIDEST };
    enum { HIGH = PRESK_THREADS / WIDE, LINES = SIDE::LINES / WIDE, TERMS = DEEP / HIGH };
    struct __align__(16) Panel {
        REAL terms[DEEP][SIDE::LINES + 4];
    };
    struct __align__(SIDE::RUN * sizeof(REAL) < 16 ? SIDE::RUN * sizeof(REAL) : 16) Run {
        REAL terms[SIDE::RUN];
    };
    enum { UNIT = SIDE::IS_COPIED ? sizeof(REAL) : 1 };
    Panel *const panels;
    const int place = SIDE::ALONG_DEPTH ? threadIdx.x / HIGH : threadIdx.x % WIDE;
    const int term = SIDE::ALONG_DEPTH ? threadIdx.x % HIGH : threadIdx.x / WIDE;
    /* Of each line, the address if it is copied, and else the offset. They move on with a flat depth. */
    int64_t at[LINES];
    REAL fetched[LINES][TERMS];

    template <typename STEP> static int64_t apart(const STEP &step, int64_t terms) {
        return UNIT * (SIDE::ALONG_DEPTH && IS_FLAT ? terms : presk_offset_of<DEPTH, OPERAND>(step, terms));
    }

    /* Lines past the edge repeat the last one, and are not stored. */
    template <typename STEP> void locate(const STEP &step, int64_t start, int64_t first_line, int64_t lines, int64_t first) {
        start = (SIDE::IS_COPIED ? step.p[OPERAND] : 0) + UNIT * start + (IS_FLAT ? apart(step, first + term) : 0);
#pragma unroll
        for (int i = 0; i < LINES; i++) {
            const int64_t line = presk_least(first_line + place + i * WIDE, lines - 1);
            at[i] = start + UNIT * presk_offset_of<SIDE::AXES, OPERAND>(step, line);
        }
    }

    /* Terms past the end are zeros. */
    template <typename STEP, typename READ> void fetch(const STEP &step, READ read, int stage, int64_t first, int left) {
        /* Unless the depth is flat, each lane finds one term in memory for its whole warp. */
        int64_t found[(DEEP + PRESK_WARP - 1) / PRESK_WARP];
#pragma unroll
        for (int k = 0; k < DEEP * !IS_FLAT; k += PRESK_WARP) found[k / PRESK_WARP] = apart(step, first + k + threadIdx.x % PRESK_WARP);
#pragma unroll
        for (int j = 0; j < TERMS; j++) {
            const bool is_inside = term + j * HIGH < left;
            const int64_t further = IS_FLAT ? apart(step, j * HIGH) : __shfl_sync(~0u, found[j * HIGH / PRESK_WARP], (term + j * HIGH) % PRESK_WARP);
#pragma unroll
            for (int i = 0; i < LINES; i++) {
                REAL *const to = &panels[stage].terms[term + j * HIGH][place + i * WIDE];
                if constexpr (SIDE::IS_COPIED) presk_copy(to, (const REAL *)(at[i] + further), is_inside);
                else fetched[i][j] = is_inside ? read(at[i] + further) : 0;
            }
        }
#pragma unroll
        for (int i = 0; i < LINES * IS_FLAT; i++) at[i] += apart(step, DEEP);
    }

    void put(int stage) {
#pragma unroll
        for (int k = 0; k < LINES * TERMS * !SIDE::IS_COPIED; k++)
            panels[stage].terms[term + k / LINES * HIGH][place + k % LINES * WIDE] = fetched[k % LINES][k / LINES];
    }

    void take(int stage, int k, int thread, Run *own) const {
#pragma unroll
        for (int i = 0; i < SIDE::OWN / SIDE::RUN; i++) own[i] = *(const Run *)&panels[stage].terms[k][SIDE::line(thread, i * SIDE::RUN)];
    }
};

/* One item of a product: a tile, at one position of the batch, in one piece of the depth. With
 * TF32, tensor cores multiply the rounded factors, and the bits are no longer the program's. */
template <typename REAL, typename DOWN, typename ACROSS, int DEEP, int STAGES, uint64_t BATCH, uint64_t DEPTH, typename STAIRS, bool TF32>
struct presk_tile {
    static_assert(DOWN::THREADS * ACROSS::THREADS == PRESK_THREADS, "a thread for each part of the tile");
    typedef presk_factor<REAL, DOWN, 1, DEEP, DEPTH> A;
    typedef presk_factor<REAL, ACROSS, 2, DEEP, DEPTH> B;
    /* Tensor cores want a warp to be 8 threads down and 4 across. Otherwise two neighbours share their
     * columns and the next two their rows, which halves the time of a load from shared memory. */
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const unsigned down = TF32 ? warp % (DOWN::THREADS / 8) * 8 + lane / 4 : threadIdx.x / (2 * ACROSS::THREADS) * 2 + lane % 2;
    const unsigned across = TF32 ? warp / (DOWN::THREADS / 8) * 4 + lane % 4 : threadIdx.x / 2 % ACROSS::THREADS;
    int64_t rows, columns, top, left, batch, piece;
    REAL sums[DOWN::OWN][ACROSS::OWN] = {};

    static int64_t along(int64_t lines, int tile) { return (lines + tile - 1) / tile; }

    template <typename STEP> static int64_t count(const STEP &step) {
        return step.pieces.count * presk_count_of<BATCH>(step) * along(presk_count_of<DOWN::AXES>(step), DOWN::LINES) *
               along(presk_count_of<ACROSS::AXES>(step), ACROSS::LINES);
    }

    /* Under stairs the deepest tiles of the whole batch come first. */
    template <typename STEP> presk_tile(const STEP &step, int64_t item) : piece(item) {
        constexpr bool IS_UNEVEN = DEPTH & (STAIRS::ROW | STAIRS::COLUMN);
        rows = presk_count_of<DOWN::AXES>(step), columns = presk_count_of<ACROSS::AXES>(step);
        left = presk_peel(&piece, along(columns, ACROSS::LINES)) * ACROSS::LINES;
        if (IS_UNEVEN) batch = presk_peel(&piece, presk_count_of<BATCH>(step));
        top = presk_peel(&piece, along(rows, DOWN::LINES));
        top = (DEPTH & STAIRS::COLUMN ? along(rows, DOWN::LINES) - 1 - top : top) * DOWN::LINES;
        if (!IS_UNEVEN) batch = presk_peel(&piece, presk_count_of<BATCH>(step));
    }

    /* Where the tile starts on an axis that is all of one side. */
    int64_t start_on(uint64_t axis) const { return DOWN::AXES == axis ? top : left; }

    template <typename STEP> bool is_masked(const STEP &step) const {
        return STAIRS::ROW && !(DEPTH & (STAIRS::ROW | STAIRS::COLUMN)) && start_on(STAIRS::COLUMN) >= STAIRS::end(step, start_on(STAIRS::ROW));
    }

    /* Calls `visit(row, column, sum)` on the thread's own sums, which it counts within the tile. */
    template <typename VISIT> void each_own(VISIT visit) {
#pragma unroll
        for (int i = 0; i < DOWN::OWN; i++)
#pragma unroll
            for (int j = 0; j < ACROSS::OWN; j++) visit(DOWN::line(down, i), ACROSS::line(across, j), sums[i][j]);
    }

    template <typename VISIT> void each_inside(VISIT visit) {
        const int height = presk_least(rows - top, DOWN::LINES), width = presk_least(columns - left, ACROSS::LINES);
        each_own([&](int row, int column, REAL &sum) {
            if (row < height && column < width) visit(top + row, left + column, sum);
        });
    }

    /* Calls `visit(row, column, sum, turn)` on the outputs, at most AHEAD in a turn. The sums pass through
     * shared memory. So a warp has neighbours along a row, or along a column if the output lies DOWNWARDS,
     * and a long epilogue has all the registers. */
    template <bool DOWNWARDS, int AHEAD, bool LOADS, typename VISIT> void each(VISIT visit) {
        enum { FAST = DOWNWARDS ? DOWN::LINES : ACROSS::LINES, SLOW = DOWN::LINES * ACROSS::LINES / FAST };
        enum { WIDE = FAST % PRESK_WARP ? PRESK_LANES : PRESK_WARP, HIGH = PRESK_THREADS / WIDE, RUNS = FAST / WIDE };
        enum { LINES = AHEAD / RUNS < SLOW / HIGH ? AHEAD / RUNS : SLOW / HIGH, COUNT = LINES * RUNS };
        struct __align__(16) Row {
            REAL sums[ACROSS::LINES + (TF32 ? 8 : 4)];
        } *const tile = (Row *)presk_shared;
        /* A store of four would tie each sum to the bank of registers that its factor has, and cost 8 %. */
        each_own([&](unsigned row, unsigned column, REAL sum) {
            if (TF32) tile[row].sums[column] = sum;
            else *(volatile REAL *)&tile[row].sums[column] = sum;
        });
        __syncthreads();
        const int height = presk_least(rows - top, DOWN::LINES), width = presk_least(columns - left, ACROSS::LINES);
#pragma unroll 1
        for (int first = threadIdx.x / WIDE; first < (DOWNWARDS ? width : height); first += LINES * HIGH)
#pragma unroll
            for (int k = 0; k < (1 + LOADS) * COUNT; k++) {
                const presk_turn turn = presk_turn_of<LOADS * COUNT>(k);
                const int slow = first + turn.number / RUNS * HIGH, fast = turn.number % RUNS * WIDE + threadIdx.x % WIDE;
                const int row = DOWNWARDS ? fast : slow, column = DOWNWARDS ? slow : fast;
                if (row < height && column < width) visit(top + row, left + column, tile[row].sums[column], turn);
            }
        __syncthreads();
    }

    void add_on_tensor_cores(const typename A::Panel &a, const typename B::Panel &b) {
        /* A GPU's own NaN is all ones, and rounding it up would carry into the sign. */
        auto rounded = [](float x) { return (presk_bits_of_float(x) + (x == x ? 0x1000u : 0)) & ~0x1FFFu; };
        const int owner = across - lane % 4 + lane / 8; /* Of the column whose terms this lane brings. */
#pragma unroll
        for (int step = 0; step < DEEP; step += 8)
#pragma unroll
            for (int i = 0; i < DOWN::OWN; i += 2)
#pragma unroll
                for (int j = 0; j < ACROSS::OWN; j += 2) {
                    const int k = step + lane % 4;
                    auto of_a = [&](int term, int row) { return rounded(a.terms[term][DOWN::line(down, row)]); };
                    auto of_b = [&](int term) { return rounded(b.terms[term][ACROSS::line(owner, j) + lane / 4 % 2]); };
                    presk_tf32_product({of_a(k, i), of_a(k, i + 1), of_a(k + 4, i), of_a(k + 4, i + 1)}, {of_b(k), of_b(k + 4)},
                                       &sums[i][j], &sums[i + 1][j]);
                }
    }

    /* Brings the piece's terms through shared memory, so many at a time, and calls `add` with their
     * stage and number. Each `read` gives a factor's element at an offset. `publish` follows a thread's stores. */
    template <int TERMS, typename STEP, typename LEFT, typename RIGHT, typename READ_A, typename READ_B, typename PUBLISH, typename ADD>
    void pass_terms(const STEP &step, LEFT &a, RIGHT &b, READ_A read_a, READ_B read_b, PUBLISH publish, ADD add) {
        int64_t first, end;
        presk_terms_of(step.pieces, piece, presk_count_of<DEPTH>(step), &first, &end);
        if (DEPTH & STAIRS::COLUMN) end = presk_least(end, STAIRS::end(step, start_on(STAIRS::ROW)));
        if (DEPTH & STAIRS::ROW) first = STAIRS::start(step, start_on(STAIRS::COLUMN));
        a.locate(step, presk_offset_of<BATCH, 1>(step, batch), top, rows, first);
        b.locate(step, presk_offset_of<BATCH, 2>(step, batch), left, columns, first);

        int unfetched = end - first;
        auto fetch = [&](int stage) {
            if (unfetched > 0) a.fetch(step, read_a, stage, first, unfetched), b.fetch(step, read_b, stage, first, unfetched);
            presk_send_copies();
        };
        auto put = [&](int stage) {
            if (unfetched > 0) a.put(stage), b.put(stage);
            first += TERMS, unfetched -= TERMS;
        };
#pragma unroll 1
        for (int stage = 0; stage < STAGES - 1; stage++) fetch(stage), put(stage);
#pragma unroll 1
        for (int stage = 0, spare = STAGES - 1; unfetched > (1 - STAGES) * TERMS; spare = stage, stage = stage == STAGES - 1 ? 0 : stage + 1) {
            presk_await_copies<STAGES - 2>(), publish();
            __syncthreads();
            fetch(spare);
            add(stage, unfetched >= (2 - STAGES) * TERMS ? TERMS : unfetched + (STAGES - 1) * TERMS);
            put(spare);
        }
        __syncthreads();
    }

    template <typename STEP, typename READ_A, typename READ_B> void multiply(const STEP &step, READ_A read_a, READ_B read_b) {
        A a{(typename A::Panel *)presk_shared};
        B b{(typename B::Panel *)(a.panels + STAGES)};
        auto add_term = [&](int stage, int k) {
            typename A::Run x[DOWN::OWN / DOWN::RUN];
            typename B::Run y[ACROSS::OWN / ACROSS::RUN];
            a.take(stage, k, down, x), b.take(stage, k, across, y);
#pragma unroll
            for (int j = 0; j < ACROSS::OWN; j++)
#pragma unroll
                for (int n = 0; n < DOWN::OWN; n++) {
                    const int i = j % 2 ? DOWN::OWN - 1 - n : n; /* To and fro, so that each reuses a register. */
                    sums[i][j] = presk_multiply_add(x[i / DOWN::RUN].terms[i % DOWN::RUN], y[j / ACROSS::RUN].terms[j % ACROSS::RUN], sums[i][j]);
                }
        };
        /* Only a small tile is often mostly past the edge. */
        const bool has_outputs = DOWN::OWN > 2 || (top + DOWN::line(down, 0) < rows && left + ACROSS::line(across, 0) < columns);
        pass_terms<DEEP>(step, a, b, read_a, read_b, [] {}, [&](int stage, int count) {
            /* Terms past the end are left out, since adding 0 would turn a sum of -0 into +0. */
            if constexpr (TF32) {
                add_on_tensor_cores(a.panels[stage], b.panels[stage]);
            } else if (has_outputs && count == DEEP) {
#pragma unroll
                for (int k = 0; k < DEEP; k++) add_term(stage, k);
            } else if (has_outputs) {
#pragma unroll 1
                for (int k = 0; k < count; k++) add_term(stage, k);
            }
        });
    }
};

#endif
