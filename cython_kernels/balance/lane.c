/* The slow worker's kernels: each output is the same chain of fused multiply-adds as in resting.h,
 * computed in scalars. A row has one scale. */
#include "chain.h"

/* An empty statement that wants the value in a register of its own, so that no vector can form. */
#if defined(__x86_64__)
#define KEEP_SCALAR(x) __asm__("" : "+x"(x))
#elif defined(__aarch64__)
#define KEEP_SCALAR(x) __asm__("" : "+w"(x))
#else
#define KEEP_SCALAR(x)
#endif

#define INLINE static inline __attribute__((always_inline))
#define EACH(i, n) _Pragma("GCC unroll 8") for (int i = 0; i < (n); i++)

enum { SIDE_BY_SIDE = 4 };

INLINE void outputs_of(int bits, int count, const uint32_t *scales, int64_t depth, const float *a, float *sums) {
    const int slots = 32 / bits;
    const uint32_t *words = scales + PRESK_PANEL;
    float held[SIDE_BY_SIDE] = {0};
    for (int64_t k = 0; k < depth; k += slots, words += PRESK_PANEL) {
        EACH(slot, slots) EACH(j, count) {
            if (k + slot >= depth) continue;
            int32_t integer = (int32_t)(words[j] << (32 - bits * (slot + 1))) >> (32 - bits);
            float weight = (float)integer * presk_float_of_bits(scales[j]);
            held[j] = __builtin_fmaf(a[k + slot], weight, held[j]);
            KEEP_SCALAR(held[j]);
        }
    }
    EACH(j, count) sums[j] = held[j];
}

/* Panels are padded, so the outputs past the last one can be computed, and are then dropped. */
INLINE void product_of(int count, const presk_call *call) {
    const presk_weights *w = (const presk_weights *)call->p[3];
    const float *a = (const float *)call->p[1];
    for (int64_t j = 0; j < call->n[1]; j += count) {
        const uint32_t *scales = presk_weight_place(w, (intptr_t)call->p[2] + j * w->depth).words;
        float sums[SIDE_BY_SIDE];
        if (w->bits == 8) outputs_of(8, count, scales, w->depth, a, sums);
        else outputs_of(4, count, scales, w->depth, a, sums);
        for (int k = 0; k < count && j + k < call->n[1]; k++) ((float *)call->p[0])[j + k] = sums[k];
    }
}

static void single(const presk_call *call) { product_of(1, call); }
static void several(const presk_call *call) { product_of(SIDE_BY_SIDE, call); }

#if defined(__x86_64__)
#define WITH_FMA __attribute__((target("fma")))
WITH_FMA static void single_with_fma(const presk_call *call) { product_of(1, call); }
WITH_FMA static void several_with_fma(const presk_call *call) { product_of(SIDE_BY_SIDE, call); }
#endif

presk_routine presk_one_lane(int side_by_side) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("fma")) return side_by_side ? several_with_fma : single_with_fma;
#endif
    return side_by_side ? several : single;
}
