/* How a kernel's threads find their work. Every block has PRESK_THREADS of them, and a team of any
 * number of blocks walks all the work of a routine, so no bit depends on the launch. */
#ifndef PRESK_GRID_H
#define PRESK_GRID_H

#define PRESK_CUDA
#include "kernel.h"

enum { PRESK_THREADS = 256, PRESK_WARP = 32, PRESK_LANES = 16 };
#define PRESK_GLOBAL extern "C" __global__ void __launch_bounds__(PRESK_THREADS)
/* It leaves registers for so many blocks, of which one computes while another waits at a barrier. */
#define PRESK_GLOBAL_FOR(blocks) extern "C" __global__ void __launch_bounds__(PRESK_THREADS, blocks)

extern __shared__ __align__(16) char presk_shared[];

/* The pieces of a sum, as in presk/lowering/graph/summation.py. If there are several, operand 0 has
 * a sum for each, along its last stride. */
struct presk_pieces {
    int64_t count, line, piece, per_line;
};

/* Those of one step. All are 64-bit words, in the order that presk/backends/cuda/nests.py writes. */
template <int OPERANDS, int RANK> struct presk_arguments {
    presk_pieces pieces;
    int64_t p[OPERANDS], n[RANK + 1], s[OPERANDS * (RANK + 1)];
};

/* A kernel's parameter. The kernel does nothing if `stop` points to a word that is not 0. */
template <typename CALL> struct presk_given {
    const int64_t *stop;
    CALL words;
    const CALL &call() const { return words; }
};

/* The same with its words in the device's memory, where the host changes them between replays. */
template <typename CALL> struct presk_tabled {
    const int64_t *stop;
    const CALL *words;
    const CALL &call() const { return *words; }
};

/* The blocks that share a routine's work, and this one's number among them. */
struct presk_team {
    int64_t block, blocks;
    int64_t thread() const { return block * PRESK_THREADS + threadIdx.x; }
    int64_t threads() const { return blocks * PRESK_THREADS; }
};

/* The blocks that one task has of a grid that runs several side by side. */
struct presk_span {
    int64_t first, blocks;
    bool has_block() const { return (uint32_t)(blockIdx.x - first) < (uint32_t)blocks; }
    presk_team team() const { return {blockIdx.x - first, blocks}; }
};

/* Takes the last digit off a number. A division of 32 bits is several times as fast as one of 64. */
PRESK_INLINE int64_t presk_peel(int64_t *rest, int64_t base) {
    int64_t whole = base == 1 ? *rest : (*rest | base) >> 32 ? *rest / base : (uint32_t)*rest / (uint32_t)base;
    int64_t digit = *rest - whole * base;
    *rest = whole;
    return digit;
}

/* The positions of a set of axes, which is given as a mask. */
template <uint64_t AXES, int OPERANDS, int RANK>
PRESK_INLINE int64_t presk_count_of(const presk_arguments<OPERANDS, RANK> &step) {
    int64_t count = 1;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++)
        if (AXES >> axis & 1) count *= step.n[axis];
    return count;
}

/* An operand's offset at one of those positions, in row-major order. */
template <uint64_t AXES, int OPERAND, int OPERANDS, int RANK>
PRESK_INLINE int64_t presk_offset_of(const presk_arguments<OPERANDS, RANK> &step, int64_t position) {
    int64_t offset = 0;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
        if (!(AXES >> axis & 1)) continue;
        bool is_first = !(AXES & ((1ull << axis) - 1));
        offset += (is_first ? position : presk_peel(&position, step.n[axis])) * step.s[OPERAND * (RANK + 1) + axis];
    }
    return offset;
}

PRESK_INLINE int64_t presk_least(int64_t a, int64_t b) { return a < b ? a : b; }

PRESK_INLINE void presk_terms_of(const presk_pieces &pieces, int64_t piece, int64_t terms, int64_t *first, int64_t *end) {
    *first = 0, *end = terms;
    if (pieces.count == 1) return;
    int64_t place = presk_peel(&piece, pieces.per_line) * pieces.piece;
    *first = piece * pieces.line + place;
    *end = *first + presk_least(pieces.line - place, pieces.piece);
}

/* A thread's place among WIDTH. If the compiler saw that it is small, it would keep a register for each
 * sum of it and a multiple of WIDTH, where a load adds such a constant for nothing. */
template <int WIDTH> PRESK_INLINE int presk_lane() {
    int lane = threadIdx.x % WIDTH;
    asm volatile("" : "+r"(lane));
    return lane;
}

/* No load moves above a branch or a store, so a thread would wait for each in turn. It therefore passes
 * twice over its next AHEAD elements. The early turn only loads them, each into its slot. */
struct presk_turn {
    int number, slot;
    bool is_early;
};

template <int AHEAD> constexpr presk_turn presk_turn_of(int k) {
    if constexpr (AHEAD == 0) return {k, 0, false};
    else return {k / (2 * AHEAD) * AHEAD + k % AHEAD, k % AHEAD, k / AHEAD % 2 == 0};
}

/* A causal mask as stairs: each HEIGHT rows reach to the column of their last. The step has a chunk of
 * the rows, which starts with a stair, at row n[RANK]. ROW and COLUMN are masks, and 0 without stairs. */
template <int HEIGHT = 0, int ROW_AXIS = 0, int COLUMN_AXIS = 0> struct presk_stairs {
    static constexpr uint64_t ROW = HEIGHT ? 1ull << ROW_AXIS : 0, COLUMN = HEIGHT ? 1ull << COLUMN_AXIS : 0, UNIT = HEIGHT + !HEIGHT;

    /* The columns of a row of the chunk. */
    template <int OPERANDS, int RANK> static int64_t end(const presk_arguments<OPERANDS, RANK> &step, uint64_t row) {
        return presk_least(step.n[COLUMN_AXIS], step.n[RANK] + presk_least(step.n[ROW_AXIS], (row / UNIT + 1) * UNIT));
    }

    /* The first row of the chunk that has this column. */
    template <int OPERANDS, int RANK> static int64_t start(const presk_arguments<OPERANDS, RANK> &step, uint64_t column) {
        return -presk_least(0, step.n[RANK] - column / UNIT * UNIT);
    }
};

template <int AXES> struct presk_lengths {
    int64_t n[AXES];
};

/* One block of ROWS rows, at one position of the outer axes. Those are each step's first AXES. The
 * last rows come first, since under a causal mask they take longest. */
template <int AXES, int ROWS> struct presk_block {
    int64_t at[AXES], rows;

    static int64_t count(const int64_t (&n)[AXES]) {
        int64_t count = (n[AXES - 1] + ROWS - 1) / ROWS;
        for (int axis = 0; axis < AXES - 1; axis++) count *= n[axis];
        return count;
    }

    presk_block(const int64_t (&n)[AXES], int64_t item) {
        const int64_t blocks = (n[AXES - 1] + ROWS - 1) / ROWS;
        at[AXES - 1] = (blocks - 1 - presk_peel(&item, blocks)) * ROWS;
        rows = presk_least(ROWS, n[AXES - 1] - at[AXES - 1]);
#pragma unroll
        for (int axis = AXES - 2; axis >= 0; axis--) at[axis] = presk_peel(&item, n[axis]);
    }

    int64_t end() const { return at[AXES - 1] + rows; }

    /* The block's part of a step. An operand in shared memory has the size 0, and stays put. */
    template <int OPERANDS, int RANK>
    presk_arguments<OPERANDS, RANK> of(presk_arguments<OPERANDS, RANK> step, const int (&sizes)[OPERANDS]) const {
#pragma unroll
        for (int axis = 0; axis < AXES; axis++) {
#pragma unroll
            for (int k = 0; k < OPERANDS; k++) step.p[k] += at[axis] * step.s[k * (RANK + 1) + axis] * sizes[k];
            step.n[axis] = axis == AXES - 1 ? rows : 1;
        }
        step.pieces.count = 1;
        return step;
    }
};

#endif
