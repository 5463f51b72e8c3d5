/* A product on a realization's tensor core. The chip that it names runs its instruction, and any
 * other device computes the same bits by unit.h.
 *
 * Whatever the type, an instruction takes 8 words of each line's terms, 16 rows for each warp and 8
 * columns. A block's warps are 4 down and 2 across, so that a warpgroup shares its columns. */
#ifndef PRESK_CORES_H
#define PRESK_CORES_H

#include "operands.h"
#include "tiles.h"
#include "unit.h"

/* The words of a line that are in shared memory at a time. They move in chunks of four, and an
 * instruction takes two chunks. */
enum { PRESK_LINE_WORDS = 16, PRESK_CHUNKS = 4 };

/* A factor's lines, of which a thread has OWN, in runs of RUN neighbours. */
template <int LINES, int OWN, bool ALONG_DEPTH, bool IS_COPIED, uint64_t AXES, int RUN>
struct presk_core_side : presk_side<LINES, OWN, ALONG_DEPTH, IS_COPIED, AXES> {
    static unsigned line(unsigned thread, unsigned k) { return (k / RUN * (LINES / OWN) + thread) * RUN + k % RUN; }
};

struct __align__(16) presk_chunk {
    uint32_t words[4];
};

/* With IS_COPIED, memory holds the unit's own 16-bit operands. If those lie along the lines, a chunk
 * is one term of eight lines, and the matrix is transposed as it is loaded. */
template <typename SIDE, int OPERAND, presk_operand TYPE, uint64_t DEPTH, bool IS_COPIED> struct presk_core_factor {
    static constexpr bool IS_TRANSPOSED = IS_COPIED && !SIDE::ALONG_DEPTH;
    enum { GROUPS = SIDE::LINES / 8, CHUNKS = SIDE::LINES * PRESK_CHUNKS, SHARE = (CHUNKS + PRESK_THREADS - 1) / PRESK_THREADS };
    enum { BITS = presk_operand_bits(TYPE), IN_WORD = 32 / BITS, IN_CHUNK = 4 * IN_WORD, DEEP = PRESK_CHUNKS * IN_CHUNK };
    typedef presk_chunk Panel[CHUNKS];
    Panel *const panels;
    /* Of each chunk, the address if it is copied, and else its line's offset. */
    int64_t at[SHARE];
    /* The lines of a transposed chunk that are not past the edge. */
    int inside;
    /* Whether its chunks are whole and aligned at every depth. */
    bool is_plain;
    presk_chunk fetched[SHARE];

    static bool has_chunks() { return CHUNKS >= PRESK_THREADS || threadIdx.x < CHUNKS; }
    static int line_of(int k) {
        const unsigned chunk = k * PRESK_THREADS + threadIdx.x;
        return IS_TRANSPOSED ? chunk % GROUPS * 8 : SIDE::ALONG_DEPTH ? chunk / PRESK_CHUNKS : chunk % SIDE::LINES;
    }
    static int term_of(int k) {
        const unsigned chunk = k * PRESK_THREADS + threadIdx.x;
        return IS_TRANSPOSED ? chunk / GROUPS : (SIDE::ALONG_DEPTH ? chunk % PRESK_CHUNKS : chunk / SIDE::LINES) * IN_CHUNK;
    }
    /* A matrix is eight chunks, which must lie in different banks. For `wgmma` they are adjacent. But a copy
     * is fast only if neighbours in memory stay in one row of the banks, so there they just change places. */
    presk_chunk &chunk(int stage, unsigned line, unsigned term) const {
        if (IS_TRANSPOSED) return panels[stage][term * GROUPS + (line / 8 ^ term % (GROUPS < 8 ? GROUPS : 8))];
        if (IS_COPIED) return panels[stage][line * PRESK_CHUNKS + (term / IN_CHUNK ^ line / 2 % PRESK_CHUNKS)];
        return panels[stage][(line / 8 * PRESK_CHUNKS + term / IN_CHUNK) * 8 + line % 8];
    }
    template <typename STEP> static int64_t bytes_of(const STEP &step, int64_t terms) {
        return 2 * (IS_TRANSPOSED ? presk_offset_of<DEPTH, OPERAND>(step, terms) : terms);
    }

    /* Lines past the edge are not stored, so they may hold anything. */
    template <typename STEP> void locate(const STEP &step, int64_t start, int64_t first_line, int64_t lines, int64_t first) {
        inside = presk_least(lines - first_line - line_of(0), 8);
        is_plain = !IS_TRANSPOSED || (inside == 8 && bytes_of(step, DEEP) % 16 == 0);
#pragma unroll
        for (int k = 0; k < SHARE; k++) {
            const int64_t line = first_line + line_of(k);
            at[k] = start + presk_offset_of<SIDE::AXES, OPERAND>(step, IS_TRANSPOSED ? line : presk_least(line, lines - 1));
            if (IS_COPIED) at[k] = step.p[OPERAND] + 2 * at[k] + bytes_of(step, first + term_of(k));
            is_plain &= at[k] % 16 == 0;
        }
    }

    static __attribute__((noinline)) void copy_slowly(presk_chunk *to, const uint16_t *from, int count) {
        presk_chunk own = {};
#pragma unroll
        for (int k = 0; k < 8; k++) own.words[k / 2] |= (k < count ? (uint32_t)from[k] : 0) << k % 2 * 16;
        *to = own;
    }

    /* Terms past the end are zeros, which a tensor core ignores. */
    template <typename STEP, typename READ> void fetch(const STEP &step, READ read, int stage, int64_t first, int left) {
        if (!has_chunks()) return;
        if constexpr (IS_COPIED) {
            if (is_plain && left >= DEEP) {
#pragma unroll
                for (int k = 0; k < SHARE; k++) presk_copy(&chunk(stage, line_of(k), term_of(k)), (const presk_chunk *)at[k], true);
            } else {
#pragma unroll
                for (int k = 0; k < SHARE; k++) {
                    const int count = !IS_TRANSPOSED ? left - term_of(k) : term_of(k) < left ? inside : 0;
                    copy_slowly(&chunk(stage, line_of(k), term_of(k)), (const uint16_t *)at[k], count);
                }
            }
#pragma unroll
            for (int k = 0; k < SHARE; k++) at[k] += bytes_of(step, DEEP);
        } else {
#pragma unroll
            for (int k = 0; k < SHARE; k++) {
                fetched[k] = {};
#pragma unroll
                for (int slot = 0; slot < IN_CHUNK; slot++) {
                    if (term_of(k) + slot >= left) continue;
                    const float term = read(at[k] + presk_offset_of<DEPTH, OPERAND>(step, first + term_of(k) + slot));
                    fetched[k].words[slot / IN_WORD] |= presk_operand_of(TYPE, term) << slot % IN_WORD * BITS;
                }
            }
        }
    }

    void put(int stage) {
#pragma unroll
        for (int k = 0; k < SHARE * !IS_COPIED; k++)
            if (has_chunks()) chunk(stage, line_of(k), term_of(k)) = fetched[k];
    }

    /* Four matrices. Each eight lanes name one, by a line of it and its depth. */
    void take(int stage, unsigned line, unsigned matrix, uint32_t (&words)[4]) const {
        const unsigned row = threadIdx.x % 8;
        const presk_chunk &own = IS_TRANSPOSED ? chunk(stage, line, matrix * 8 + row) : chunk(stage, line / 8 * 8 + row, matrix * IN_CHUNK);
        presk_load_matrices<IS_TRANSPOSED>(own.words, words);
    }
};

/* Adds so many terms of two lines, from their first words in the panels. */
template <presk_operand LEFT, presk_operand RIGHT, int LENGTH, int... FIELDS>
__attribute__((noinline)) float presk_emulated_terms(const uint32_t *a, const uint32_t *b, int count, float sum) {
    enum { BITS = presk_operand_bits(LEFT) };
#pragma unroll 1
    for (int first = 0; first < count; first += LENGTH) {
        float x[LENGTH], y[LENGTH];
#pragma unroll
        for (int k = 0; k < LENGTH; k++) {
            const int word = (first + k) * BITS / 32, at = word / 4 * 32 + word % 4, shift = k * BITS % 32;
            x[k] = presk_operand_value(LEFT, a[at] >> shift), y[k] = presk_operand_value(RIGHT, b[at] >> shift);
        }
        sum = presk_unit_block({LENGTH, FIELDS...}, x, 1, y, 1, sum);
    }
    return sum;
}

/* CHIP is the architecture that has the unit, such as 90, and FIELDS are those of its presk_unit. */
template <typename DOWN, typename ACROSS, int STAGES, uint64_t BATCH, uint64_t DEPTH, typename STAIRS, int CHIP, presk_operand LEFT,
          presk_operand RIGHT, int... FIELDS>
struct presk_core_tile : presk_tile<float, DOWN, ACROSS, PRESK_LINE_WORDS, STAGES, BATCH, DEPTH, STAIRS, true> {
    static_assert(DOWN::THREADS == 32, "the warps of a warpgroup lie below each other");
    static constexpr bool IS_NATIVE = CHIP == PRESK_ARCHITECTURE, BY_WARPGROUPS = presk_operand_bits(LEFT) == 8;
    typedef presk_core_factor<DOWN, 1, LEFT, DEPTH, IS_NATIVE && DOWN::IS_COPIED> A;
    typedef presk_core_factor<ACROSS, 2, RIGHT, DEPTH, IS_NATIVE && ACROSS::IS_COPIED> B;
    using presk_tile<float, DOWN, ACROSS, PRESK_LINE_WORDS, STAGES, BATCH, DEPTH, STAIRS, true>::presk_tile;

    /* One instruction's terms, which start at this matrix. */
    void add_step(const A &a, const B &b, int stage, int first) {
        enum { RUNS = ACROSS::OWN / 2 };
        const unsigned matrix = this->lane / 8, leftmost = this->across - this->lane % 4;
        uint32_t left[DOWN::OWN / 2][4], right[4];
#pragma unroll
        for (int i = 0; i < DOWN::OWN; i += 2) a.take(stage, DOWN::line(this->down, i + matrix % 2), first + matrix / 2, left[i / 2]);
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            if (!BY_WARPGROUPS && run % 2 == 0)
                b.take(stage, ACROSS::line(leftmost, 2 * (run + (RUNS > 1) * (matrix / 2))), first + matrix % 2, right);
#pragma unroll
            for (int i = 0; i < DOWN::OWN; i += 2) {
                float *above = &this->sums[i][2 * run], *below = &this->sums[i + 1][2 * run];
                if constexpr (BY_WARPGROUPS) {
                    const uint32_t *columns = b.chunk(stage, ACROSS::line(leftmost, 2 * run), first * B::IN_CHUNK).words;
                    presk_warpgroup_product<LEFT, RIGHT>(left[i / 2], columns, above, below);
                } else {
                    presk_warp_product<LEFT>(left[i / 2], {right[run % 2 * 2], right[run % 2 * 2 + 1]}, above, below);
                }
            }
        }
    }

    template <typename STEP, typename READ_A, typename READ_B> void multiply(const STEP &step, READ_A read_a, READ_B read_b) {
        A a{(typename A::Panel *)presk_shared};
        B b{(typename B::Panel *)(a.panels + STAGES)};
        this->template pass_terms<A::DEEP>(step, a, b, read_a, read_b, [] {
            if constexpr (IS_NATIVE && BY_WARPGROUPS) presk_share_with_warpgroups();
        }, [&](int stage, int count) {
            if constexpr (IS_NATIVE) {
                add_step(a, b, stage, 0);
                if (count > A::DEEP / 2) add_step(a, b, stage, 2);
            } else {
                this->each_inside([&](int64_t row, int64_t column, float &sum) {
                    const uint32_t *x = a.chunk(stage, row - this->top, 0).words, *y = b.chunk(stage, column - this->left, 0).words;
                    sum = presk_emulated_terms<LEFT, RIGHT, FIELDS...>(x, y, count, sum);
                });
            }
        });
    }
};

#endif
