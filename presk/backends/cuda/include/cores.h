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

/* The words of a line that are in shared memory at a time, and those of one instruction. */
enum { PRESK_LINE_WORDS = 16, PRESK_STEP_WORDS = 8 };

/* A factor's lines, of which a thread has OWN, in runs of RUN neighbours. */
template <int LINES, int OWN, bool ALONG_DEPTH, uint64_t AXES, int RUN>
struct presk_core_side : presk_side<LINES, OWN, ALONG_DEPTH, AXES> {
    static int line(int thread, int k) { return (k / RUN * (LINES / OWN) + thread) * RUN + k % RUN; }
};

/* Each 8 lines of 4 words lie together, as `wgmma` reads them. A warp's loads then meet in no bank. */
template <int LINES> struct __align__(16) presk_word_panel {
    uint32_t words[LINES / 8][PRESK_LINE_WORDS / 4][8][4];
    int64_t offsets[LINES];
};

template <typename SIDE, int OPERAND, presk_operand TYPE> struct presk_core_factor {
    enum { SHARE = SIDE::LINES * PRESK_LINE_WORDS / PRESK_THREADS, BITS = presk_operand_bits(TYPE), IN_WORD = 32 / BITS };
    typedef presk_word_panel<SIDE::LINES> Panel;
    Panel &panel;
    uint32_t fetched[SHARE];

    uint32_t &word(int line, int k) const { return panel.words[line / 8][k / 4][line % 8][k % 4]; }

    /* Lines past the edge repeat the last one, and are not stored. */
    template <typename STEP> void locate(const STEP &step, int64_t start, int64_t first, int64_t lines) {
        if (threadIdx.x >= SIDE::LINES) return;
        panel.offsets[threadIdx.x] = start + presk_offset_of<SIDE::AXES, OPERAND>(step, presk_least(first + threadIdx.x, lines - 1));
    }

    /* Terms past the end are zeros, which a tensor core ignores. */
    template <uint64_t DEPTH, typename STEP, typename READ> void fetch(const STEP &step, READ read, int64_t first, int left) {
#pragma unroll
        for (int k = 0; k < SHARE; k++) {
            fetched[k] = 0;
#pragma unroll
            for (int slot = 0; slot < IN_WORD; slot++) {
                const int term = SIDE::template fetched_term<PRESK_LINE_WORDS>(k) * IN_WORD + slot;
                if (term >= left) continue;
                const int64_t start = panel.offsets[SIDE::template fetched_place<PRESK_LINE_WORDS>(k)];
                fetched[k] |= presk_operand_of(TYPE, read(start + presk_offset_of<DEPTH, OPERAND>(step, first + term))) << BITS * slot;
            }
        }
    }

    void put() {
#pragma unroll
        for (int k = 0; k < SHARE; k++)
            word(SIDE::template fetched_place<PRESK_LINE_WORDS>(k), SIDE::template fetched_term<PRESK_LINE_WORDS>(k)) = fetched[k];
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
template <typename DOWN, typename ACROSS, uint64_t BATCH, uint64_t DEPTH, int CHIP, presk_operand LEFT, presk_operand RIGHT,
          int... FIELDS>
struct presk_core_tile : presk_tile<float, DOWN, ACROSS, PRESK_LINE_WORDS, BATCH, DEPTH, true> {
    static_assert(DOWN::THREADS == 32, "the warps of a warpgroup lie below each other");
    typedef presk_core_factor<DOWN, 1, LEFT> A;
    typedef presk_core_factor<ACROSS, 2, RIGHT> B;
    enum { DEEP = PRESK_LINE_WORDS * A::IN_WORD };
    static constexpr bool IS_NATIVE = CHIP == PRESK_ARCHITECTURE, BY_WARPGROUPS = A::BITS == 8;
    using presk_tile<float, DOWN, ACROSS, PRESK_LINE_WORDS, BATCH, DEPTH, true>::presk_tile;

    void add_step(const A &a, const B &b, int first) {
        const int g = this->lane / 4, k = first + this->lane % 4;
#pragma unroll
        for (int i = 0; i < DOWN::OWN; i += 2) {
            const int upper = DOWN::line(this->down, i), lower = DOWN::line(this->down, i + 1);
            const uint32_t left[4] = {a.word(upper, k), a.word(lower, k), a.word(upper, k + 4), a.word(lower, k + 4)};
#pragma unroll
            for (int j = 0; j < ACROSS::OWN; j += 2) {
                const int column = ACROSS::line(this->across - this->lane % 4, j);
                float *above = &this->sums[i][j], *below = &this->sums[i + 1][j];
                if constexpr (BY_WARPGROUPS) presk_warpgroup_product<LEFT, RIGHT>(left, &b.word(column, first), above, below);
                else presk_warp_product<LEFT>(left, {b.word(column + g, k), b.word(column + g, k + 4)}, above, below);
            }
        }
    }

    template <typename STEP, typename READ_A, typename READ_B> void multiply(const STEP &step, READ_A read_a, READ_B read_b) {
        A a{*(typename A::Panel *)presk_shared};
        B b{*(typename B::Panel *)(presk_shared + sizeof(typename A::Panel))};
        this->template pass_terms<DEEP>(step, a, b, read_a, read_b, [] {
            if constexpr (IS_NATIVE && BY_WARPGROUPS) presk_share_with_warpgroups();
        }, [&](int count) {
            if constexpr (IS_NATIVE) {
                add_step(a, b, 0);
                if (count > DEEP / 2) add_step(a, b, PRESK_STEP_WORDS);
            } else {
                this->each([&](int64_t row, int64_t column, float &sum) {
                    sum = presk_emulated_terms<LEFT, RIGHT, FIELDS...>(&a.word(row - this->top, 0), &b.word(column - this->left, 0), count, sum);
                });
            }
        });
    }
};

#endif
