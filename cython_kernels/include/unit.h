/* One block of a tensor core's sum, as docs/tensor_cores.md defines it. The CPU's vectors fall back
 * on it, and a GPU that is not the named chip computes with it. */
#ifndef PRESK_UNIT_H
#define PRESK_UNIT_H

#include "elementary_bits.h"

/* A row of presk/types/units.py: L, F, P, the least E, and the operands' least normal exponents. */
typedef struct {
    int length, aligned_bits, kept_bits, least, left_least, right_least;
} presk_unit;

PRESK_INLINE int presk_at_least(int x, int least) { return x > least ? x : least; }

PRESK_INLINE int presk_exponent_of(float x, int least) {
    return presk_at_least((int)(presk_bits_of_float(x) >> 23 & 0xFF) - 127, least);
}

PRESK_INLINE double presk_two_to(int exponent) { return presk_double_of_bits((uint64_t)(exponent + 1023) << 52); }

/* The next c. Every product, cut term and sum of them is exact in a double. */
PRESK_INLINE float presk_unit_block(presk_unit unit, const float *a, int a_step, const float *b, int b_step, float c) {
    int top = c != 0 ? presk_exponent_of(c, -126) : unit.least;
    double plain = c;
    for (int k = 0; k < unit.length; k++) {
        const float x = a[k * a_step], y = b[k * b_step];
        const int exponent = presk_exponent_of(x, unit.left_least) + presk_exponent_of(y, unit.right_least);
        plain += (double)x * y;
        if (x != 0 && y != 0) top = presk_at_least(exponent, top);
    }
    if (plain - plain != 0) return (float)plain; /* Only an infinite term or a NaN does that. */

    const double scale = presk_two_to(unit.aligned_bits - top);
    int64_t units = (int32_t)(c * scale);
    for (int k = 0; k < unit.length; k++) units += (int32_t)((double)a[k * a_step] * b[k * b_step] * scale);
    const double sum = (double)units * presk_two_to(top - unit.aligned_bits);
    const int last = presk_at_least((int)(presk_bits_of_double(sum) >> 52 & 0x7FF) - 1023, -126) - unit.kept_bits;
    const int32_t kept = (int32_t)(sum * presk_two_to(-last));
    /* The conversion is exact below 2^128, and infinite from there on. */
    return kept ? (float)(kept * presk_two_to(last)) : 0;
}

#endif
