/* Weights at rest in the order that products read them, which presk/backends/cpu/packing.py writes.
 *
 * After the header come, for each matrix, its panels of 32 columns. A panel is a sequence of groups
 * along k. A group has a scale for each column if the weights are integers, and then rows of 32
 * words, each word holding one column's next 32 / bits elements from the low bits up. */
#ifndef PRESK_WEIGHTS_H
#define PRESK_WEIGHTS_H

#include "formats.h"

enum { PRESK_PANEL = 32 };

/* `bits` is 8 or 4 for integers, whose `dtype` is PRESK_I64. The dense matrix that this stands for
 * has k as its last axis if `transposed`. With `fraction_bits`, the integers are codes. */
typedef struct {
    int32_t dtype, bits;
    int64_t columns, depth, group, group_words, panel_words, matrix_words;
    int32_t transposed, fraction_bits;
} presk_weights;

/* A code is the signed rank of a number of a small floating type. This is that number, as a
 * multiple of the type's least. Without fraction bits it is a plain integer. */
static inline float presk_uncoded(int32_t code, int fraction_bits) {
    uint32_t rank = (uint32_t)(code < 0 ? -code : code), sign = (uint32_t)code & 0x80000000u;
    if (!fraction_bits || !(rank >> fraction_bits)) return (float)code;
    return presk_float_of_bits(((rank << (23 - fraction_bits)) + ((126u + fraction_bits) << 23)) | sign);
}

typedef struct {
    const uint32_t *words; /* The column's first word. */
    int64_t column, k;
} presk_place;

/* Where an element of the dense, row-major weights is. `body` is what follows their header. */
static inline presk_place presk_place_in(const presk_weights *w, const void *body, int64_t element) {
    int64_t matrix = element / (w->columns * w->depth), rest = element % (w->columns * w->depth);
    int64_t column = w->transposed ? rest / w->depth : rest % w->columns;
    int64_t k = w->transposed ? rest % w->depth : rest / w->columns;
    const uint32_t *first = (const uint32_t *)body + matrix * w->matrix_words;
    presk_place place = {first + column / PRESK_PANEL * w->panel_words + column % PRESK_PANEL, column, k};
    return place;
}

static inline presk_place presk_weight_place(const presk_weights *w, int64_t element) {
    return presk_place_in(w, w + 1, element);
}

/* A caller that has the header as a constant saves the divisions. */
static inline float presk_weight_in(const presk_weights *w, const void *body, int64_t element) {
    presk_place at = presk_place_in(w, body, element);
    const uint32_t *group = at.words + at.k / w->group * w->group_words;
    int64_t bit = at.k % w->group * w->bits;
    int is_scaled = w->dtype == PRESK_I64;
    uint32_t top = group[(bit / 32 + is_scaled) * PRESK_PANEL] << (32 - w->bits - bit % 32);
    if (!is_scaled) return presk_widened((presk_dtype)w->dtype, top >> (32 - w->bits));
    return presk_uncoded((int32_t)top >> (32 - w->bits), w->fraction_bits) * presk_float_of_bits(group[0]);
}

static inline float presk_weight_at(const void *weights, int64_t element) {
    const presk_weights *w = (const presk_weights *)weights;
    return presk_weight_in(w, w + 1, element);
}

#endif
