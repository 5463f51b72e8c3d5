/* Packing: a block of an operand, in any arrangement, is copied into panels or into rows, so
 * that the register tile reads its elements one after another. Included by product.h. */

PRESK_INLINE REAL TYPED(at)(presk_dtype dtype, const char *start, int64_t offset) {
    return dtype == WIDE ? ((const REAL *)start)[offset] : presk_float_at(dtype, start, offset);
}

PRESK_INLINE REAL TYPED(element)(presk_dtype dtype, factor x, int64_t i, int64_t k) {
    return TYPED(at)(dtype, x.start, i * x.across + k * x.deep);
}

#ifdef HAS_RESTING
#include "resting.h"
#endif

/* So many neighbouring elements, at most a vector's, and then zeros. */
PRESK_INLINE raw TYPED(run_of)(presk_dtype dtype, const char *from, int64_t count) {
#ifdef HAS_RESTING
    if (dtype != WIDE) {
        const int64_t bytes = count * presk_width_of(dtype), whole = bytes / 4 * 4;
        if (count == W) return (raw)widened_run(dtype, from);
        const raw words = load_part(from, part_of(whole));
        uint16_t copy[VECTOR_BYTES / 2];
        memcpy(copy, &words, sizeof copy);
        EACH(i, 3) if (whole + i < bytes) ((char *)copy)[whole + i] = from[whole + i];
        return (raw)widened_run(dtype, (const char *)copy);
    }
#endif
    (void)dtype;
    return count == W ? (raw) * (const TYPED(vector) *)from : load_part(from, part_of(count * (int64_t)sizeof(REAL)));
}

PRESK_INLINE void TYPED(store_run)(REAL *to, raw x, int64_t count) {
    if (count == W) *(TYPED(vector) *)to = (TYPED(vector))x;
    else store_part(to, part_of(count * (int64_t)sizeof(REAL)), x);
}

/* The transpose of so many such runs, which lie `apart` bytes from each other. */
PRESK_INLINE void TYPED(turned_runs)(presk_dtype dtype, raw *square, const char *from, int64_t apart, int64_t runs,
                                     int64_t count) {
    if (dtype == WIDE) {
        const vector_part part = part_of(count * (int64_t)sizeof(REAL));
        EACH(i, W) square[i] = i < runs ? load_part(from, part) : (raw){0}, from += apart;
    } else {
        raw wide[W];
        _Pragma("GCC unroll 1") for (int i = 0; i < W; i++, from += apart)
            wide[i] = i < runs ? TYPED(run_of)(dtype, from, count) : (raw){0};
        EACH(i, W) square[i] = wide[i];
    }
    turn(square, sizeof(REAL));
}

PRESK_INLINE void TYPED(copy_lines_as)(presk_dtype dtype, REAL *restrict to, int64_t step, factor x, int64_t lines,
                                       int64_t length) {
    if (x.deep == 1 || length == 1) {
        for (int64_t i = 0, k; i < lines; i++, to += step, x = moved(x, 1, 0)) {
            const int size = presk_width_of(dtype);
            for (k = 0; k + W <= length; k += W) TYPED(store_run)(to + k, TYPED(run_of)(dtype, x.start + k * size, W), W);
            if (k < length) TYPED(store_run)(to + k, TYPED(run_of)(dtype, x.start + k * size, length - k), length - k);
        }
    } else if (x.across == 1) {
        const int64_t apart = x.deep * x.size;
        for (int64_t k = 0; k < length; k += W) {
            const int64_t runs = least(W, length - k);
            const vector_part part = part_of(runs * (int64_t)sizeof(REAL));
            for (int64_t i = 0; i < lines; i += W) {
                raw square[W];
                const char *from = moved(x, i, k).start;
                REAL *line = to + i * step + k;
                if (dtype == WIDE && runs == W && i + W <= lines) {
                    TYPED(turned_runs)(dtype, square, from, apart, W, W);
                    EACH(j, W) TYPED(store_run)(line, square[j], W), line += step;
                } else {
                    TYPED(turned_runs)(dtype, square, from, apart, runs, least(W, lines - i));
                    EACH(j, W) if (i + j < lines) store_part(line, part, square[j]), line += step;
                }
            }
        }
    } else {
        for (int64_t i = 0; i < lines; i++)
            for (int64_t k = 0; k < length; k++) to[i * step + k] = TYPED(element)(dtype, x, i, k);
    }
}

/* Copies x[i, k] to to[i * step + k]. */
static void TYPED(copy_lines)(REAL *to, int64_t step, factor x, int64_t lines, int64_t length) {
    FOR_TYPE(x.dtype, TYPED(copy_lines_as), to, step, x, lines, length);
}

/* The whole panels of an x whose lines lie side by side. A few of its rows are read from end to end. */
PRESK_INLINE void TYPED(pack_across)(presk_dtype dtype, REAL *restrict to, int64_t length, factor x, int64_t lines,
                                     int64_t depth) {
    for (int64_t first = 0; first < depth; first += STREAMS)
        for (int64_t j = 0; j < lines; j += NR)
            for (int64_t k = first; k < least(depth, first + STREAMS); k++) {
                const char *from = moved(x, j, k).start;
                EACH(v, NV) TYPED(store_run)(to + j * length + k * NR + v * W,
                                             TYPED(run_of)(dtype, from + v * W * presk_width_of(dtype), W), W);
            }
}

/* Panel q holds lines q * NR and on, starts `q * length * NR` elements into `to`, and has the NR
 * elements of each k together. The rest of the last panel need not be written. */
static void TYPED(pack_columns)(REAL *to, int64_t length, factor x, int64_t lines, int64_t depth) {
#ifdef HAS_RESTING
    if (x.weights) {
        pack_resting(to, length, x, lines, depth);
        return;
    }
#endif
    int64_t j = x.across == 1 ? lines - lines % NR : 0;
    if (j) FOR_TYPE(x.dtype, TYPED(pack_across), to, length, x, j, depth);
    for (; j < lines; j += NR) TYPED(copy_lines)(to + j * length, NR, transposed(moved(x, j, 0)), depth, least(NR, lines - j));
}
