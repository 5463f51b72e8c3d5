/* Packing: a block of an operand, in any arrangement, is copied into panels of `width` lines, so
 * that the register tile reads its elements one after another. Included by product.h. */

#if defined(PRESK_AVX2) || defined(PRESK_AVX512)
#define SQUARE (32 / (int)sizeof(REAL))
#else
#define SQUARE (16 / (int)sizeof(REAL))
#endif

PRESK_INLINE void TYPED(transpose)(REAL *to, int64_t to_step, const REAL *from, int64_t from_step) {
#if defined(PRESK_AVX2) || defined(PRESK_AVX512)
    /* Loading halves puts each 128-bit lane where it belongs, which saves a round of shuffles. */
    enum { HALF = SQUARE / 2 };
    EACH(side, 2) {
        __m256 r[HALF];
        EACH(i, HALF) {
            const REAL *low = from + i * from_step + side * HALF, *high = low + HALF * from_step;
            r[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps((const float *)low)),
                                        _mm_loadu_ps((const float *)high), 1);
        }
        if (HALF == 4) {
            __m256 t[4] = {_mm256_unpacklo_ps(r[0], r[1]), _mm256_unpacklo_ps(r[HALF - 2], r[HALF - 1]),
                           _mm256_unpackhi_ps(r[0], r[1]), _mm256_unpackhi_ps(r[HALF - 2], r[HALF - 1])};
            EACH(i, 2) {
                REAL *pair = to + (side * HALF + 2 * i) * to_step;
                _mm256_storeu_ps((float *)pair, _mm256_shuffle_ps(t[2 * i], t[2 * i + 1], 0x44));
                _mm256_storeu_ps((float *)(pair + to_step), _mm256_shuffle_ps(t[2 * i], t[2 * i + 1], 0xEE));
            }
        } else {
            REAL *pair = to + side * HALF * to_step;
            _mm256_storeu_ps((float *)pair, _mm256_shuffle_ps(r[0], r[1], 0x44));
            _mm256_storeu_ps((float *)(pair + to_step), _mm256_shuffle_ps(r[0], r[1], 0xEE));
        }
    }
#else
    EACH(i, SQUARE) EACH(j, SQUARE) to[j * to_step + i] = from[i * from_step + j];
#endif
}

PRESK_INLINE REAL TYPED(at)(presk_dtype dtype, const char *start, int64_t offset) {
    return dtype == WIDE ? ((const REAL *)start)[offset] : presk_float_at(dtype, start, offset);
}

PRESK_INLINE REAL TYPED(element)(presk_dtype dtype, factor x, int64_t i, int64_t k) {
    return TYPED(at)(dtype, x.start, i * x.across + k * x.deep);
}

/* Panel q holds lines q * width and on, starts `q * length * width` elements into `to`, and has
 * the `width` elements of each k together. The last panel is padded with zeros. */
PRESK_INLINE void TYPED(pack_as)(presk_dtype dtype, REAL *restrict to, int width, int64_t length, factor x,
                                 int64_t lines, int64_t depth) {
    int64_t done = 0;
    if (x.across == 1) {
        done = lines - lines % width;
        x.across = 1;
        for (int64_t k0 = 0; k0 < depth; k0 += 8) {
            for (int64_t i = 0; i < done; i += width) {
                for (int64_t k = k0; k < least(depth, k0 + 8); k++) {
                    REAL *line = to + i * length + k * width;
                    const char *from = moved(x, i, k).start;
                    if (dtype != WIDE) for (int j = 0; j < width; j++) line[j] = TYPED(element)(dtype, x, i + j, k);
                    else if (width % W) memcpy(line, from, (size_t)width * sizeof(REAL));
                    else EACH(v, width / W) ((TYPED(vector) *)line)[v] = ((const TYPED(vector) *)from)[v];
                }
            }
        }
    } else if (x.deep == 1 && width % SQUARE == 0) {
        int64_t whole = depth - depth % SQUARE;
        done = lines - lines % SQUARE;
        x.deep = 1;
        /* What follows a deep block's lines is read too late to be worth waiting for. */
        int64_t ahead = depth > FEW_DEPTH ? SQUARE * x.across * x.size : AHEAD;
        for (int64_t i = 0; i < done; i += SQUARE) {
            REAL *panel = to + i / width * width * length + i % width;
            for (int64_t k = 0; k < whole; k += SQUARE) {
                REAL wide[SQUARE * SQUARE];
                EACH(j, SQUARE) __builtin_prefetch(moved(x, i + j, k).start + ahead);
                if (dtype != WIDE) {
                    EACH(j, SQUARE) for (int p = 0; p < SQUARE; p++)
                        wide[j * SQUARE + p] = TYPED(element)(dtype, x, i + j, k + p);
                    TYPED(transpose)(panel + k * width, width, wide, SQUARE);
                } else {
                    TYPED(transpose)(panel + k * width, width, (const REAL *)moved(x, i, k).start, x.across);
                }
            }
            for (int64_t k = whole; k < depth; k++)
                EACH(j, SQUARE) panel[k * width + j] = TYPED(element)(dtype, x, i + j, k);
        }
    }
    for (int64_t i = done; i < parts_of(lines, width) * width; i += width - i % width) {
        REAL *panel = to + i / width * width * length + i % width;
        int64_t room = width - i % width, count = least(room, lines - i);
        for (int64_t k = 0; k < depth; k++) {
            REAL *line = panel + k * width;
            if (room == width) EACH(j, width) line[j] = 0;
            else for (int64_t j = count; j < room; j++) line[j] = 0;
            for (int64_t j = 0; j < count; j++) line[j] = TYPED(element)(dtype, x, i + j, k);
        }
    }
}

#ifdef HAS_RESTING
#include "resting.h"
#endif

static void TYPED(pack_columns)(REAL *to, int64_t length, factor x, int64_t lines, int64_t depth) {
#ifdef HAS_RESTING
    if (x.weights) {
        pack_resting(to, length, x, lines, depth);
        return;
    }
#endif
    FOR_TYPE(x.dtype, TYPED(pack_as), to, NR, length, x, lines, depth);
}

static void TYPED(pack_rows)(REAL *to, factor x, int64_t lines, int64_t depth) {
    FOR_TYPE(x.dtype, TYPED(pack_as), to, MR, depth, x, lines, depth);
}

/* Rows of a narrow type that lie along k are only widened. */
PRESK_INLINE void TYPED(widen_as)(presk_dtype dtype, REAL *restrict to, factor x, int64_t lines, int64_t depth) {
    x.deep = 1;
    for (int64_t i = 0; i < lines; i++) {
        int64_t k = 0;
#ifdef HAS_RESTING
        for (; dtype != WIDE && k + W <= depth; k += W)
            *(vector_f32 *)(to + i * depth + k) = widened_run(dtype, moved(x, i, 0).start + k * presk_width_of(dtype));
#endif
        for (; k < depth; k++) to[i * depth + k] = TYPED(element)(dtype, x, i, k);
    }
}

static void TYPED(widen_rows)(REAL *to, factor x, int64_t lines, int64_t depth) {
    FOR_TYPE(x.dtype, TYPED(widen_as), to, x, lines, depth);
}
