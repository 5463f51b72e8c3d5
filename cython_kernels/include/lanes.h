/* Sums and maxima in 16 lanes, whatever the machine's vector width: term r goes to lane r mod 16,
 * and the lanes fold at distances 8, 4, 2 and 1. A maximum keeps a NaN.
 *
 * Included once for each type, with REAL, BITS (an integer as wide), NAMED and SIZED defined. */

/* The last of the largest elements. A NaN counts as minus infinity. */
static inline int64_t NAMED(argmax, )(const REAL *x, int64_t stride, int64_t n) {
    REAL top = -PRESK_INFINITY;
    int64_t found = 0;
    for (int64_t i = 0; i < n; i++) {
        if (x[i * stride] >= top || top == -PRESK_INFINITY) {
            top = x[i * stride] > top ? x[i * stride] : top;
            found = i;
        }
    }
    return found;
}

#ifndef PRESK_CUDA /* There each lane is a thread. */
/* A longer run of terms than this comes from memory, and asks for it ahead. */
#define SHORT_RUN 32
#define VECTORS (16 * (int)sizeof(REAL) / PRESK_VECTOR_BYTES)
#define WIDTH (16 / VECTORS)
#define VECTOR NAMED(lanes, _vector)
#define MASK NAMED(lanes, _mask)
#define EACH_VECTOR _Pragma("GCC unroll 8") for (int v = 0; v < VECTORS; v++)

typedef REAL VECTOR __attribute__((vector_size(PRESK_VECTOR_BYTES), aligned(sizeof(REAL))));
typedef BITS MASK __attribute__((vector_size(PRESK_VECTOR_BYTES)));
typedef struct {
    VECTOR part[VECTORS];
    MASK nans;    /* Where a maximum has passed over a NaN. */
    int64_t next; /* The lane of the next term. */
} NAMED(lanes, );

PRESK_INLINE VECTOR NAMED(sum, _vectors)(VECTOR a, VECTOR b) { return a + b; }
PRESK_INLINE VECTOR NAMED(max, _vectors)(VECTOR a, VECTOR b) {
    MASK larger = (MASK)(b > a);
    return (VECTOR)(((MASK)b & larger) | ((MASK)a & ~larger));
}

/* Lane j gets what lane j + half has, for each j below that half. */
PRESK_INLINE VECTOR NAMED(lanes, _across)(VECTOR x, int half) {
    return (VECTOR)SIZED(shuffle)((MASK)x, (MASK)x, SIZED(counting)() ^ half);
}

/* The final + 0 drops the sign of a zero maximum, so that the order of comparisons cannot show. */
#define REDUCTION(name, identity, drops_nan)                                                      \
    PRESK_INLINE void NAMED(name, _start)(NAMED(lanes, ) * lanes) {                               \
        EACH_VECTOR lanes->part[v] = (REAL)(identity) - (VECTOR){0};                              \
        lanes->next = 0, lanes->nans = (MASK){0};                                                  \
    }                                                                                             \
    PRESK_INLINE void NAMED(name, _round)(NAMED(lanes, ) * lanes, const REAL *x) {                \
        EACH_VECTOR lanes->part[v] = NAMED(name, _vectors)(lanes->part[v], ((const VECTOR *)x)[v]); \
        const VECTOR *terms = (const VECTOR *)x;                                                  \
        if (drops_nan) EACH_VECTOR lanes->nans |= (MASK)(terms[v] != terms[v]);                   \
    }                                                                                             \
    PRESK_INLINE void NAMED(name, _take)(NAMED(lanes, ) * lanes, const REAL *x, int64_t n) {      \
        while (n > 0) {                                                                           \
            for (; lanes->next == 0 && n > SHORT_RUN; x += 16, n -= 16) {                         \
                presk_foresee(x, PRESK_BYTES_AHEAD);                                              \
                NAMED(name, _round)(lanes, x);                                                    \
            }                                                                                     \
            if (lanes->next == 0)                                                                 \
                for (; n >= 16; x += 16, n -= 16) NAMED(name, _round)(lanes, x);                  \
            if (n == 0) return;                                                                   \
            int lo = (int)lanes->next, count = n < 16 - lo ? (int)n : 16 - lo;                    \
            VECTOR padded[VECTORS];                                                               \
            EACH_VECTOR {                                                                         \
                int from = lo - v * WIDTH, to = from + count;                                     \
                MASK j = SIZED(counting)(), exists = (j >= from) & (j < to);                      \
                MASK some = SIZED(load)((const void *)((intptr_t)x - from * sizeof(REAL)), from, to);\
                padded[v] = (VECTOR)(some | (~exists & (MASK)((REAL)(identity) - (VECTOR){0})));  \
            }                                                                                     \
            NAMED(name, _round)(lanes, (const REAL *)padded);                                     \
            lanes->next = (lanes->next + count) % 16;                                             \
            x += count, n -= count;                                                               \
        }                                                                                         \
    }                                                                                             \
    PRESK_INLINE REAL NAMED(name, _end)(NAMED(lanes, ) * lanes) {                                 \
        _Pragma("GCC unroll 4") for (int half = VECTORS / 2; half > 0; half /= 2)                 \
            _Pragma("GCC unroll 4") for (int v = 0; v < half; v++)                                \
                lanes->part[v] = NAMED(name, _vectors)(lanes->part[v], lanes->part[v + half]);    \
        VECTOR rest = lanes->part[0];                                                             \
        MASK nans = lanes->nans;                                                                  \
        _Pragma("GCC unroll 4") for (int half = WIDTH / 2; half > 0; half /= 2) {                 \
            rest = NAMED(name, _vectors)(rest, NAMED(lanes, _across)(rest, half));                \
            if (drops_nan) nans |= (MASK)NAMED(lanes, _across)((VECTOR)nans, half);               \
        }                                                                                         \
        return drops_nan && nans[0] ? (REAL)PRESK_NAN : rest[0] + 0;                              \
    }

REDUCTION(sum, 0, 0)
REDUCTION(max, -PRESK_INFINITY, 1)

/* The same fold for a chunk of sums side by side, whose lanes are `apart`. Those beyond the first
 * `used` would be +0, which changes no sum that started from +0. */
PRESK_INLINE void NAMED(sum, _fold)(REAL *lanes, int64_t apart, int used) {
    PRESK_UNROLLED for (int half = 8; half > 0; half /= 2)
        PRESK_UNROLLED for (int lane = 0; lane < half; lane++)
            if (lane + half < used)
                EACH_VECTOR ((VECTOR *)(lanes + lane * apart))[v] += ((VECTOR *)(lanes + (lane + half) * apart))[v];
}

/* Of the positions at which each lane last met its largest element, that of the whole row. */
PRESK_INLINE int64_t NAMED(argmax, _end)(const REAL *tops, const int64_t *places) {
    NAMED(lanes, ) lanes;
    NAMED(max, _start)(&lanes);
    NAMED(max, _round)(&lanes, tops);
    REAL top = NAMED(max, _end)(&lanes);
    int64_t last = 0;
    int j;
    PRESK_EACH_LANE(j) {
        int64_t place = tops[j] == top ? places[j] : 0;
        last = place > last ? place : last;
    }
    return last;
}

#undef REDUCTION
#undef EACH_VECTOR
#undef MASK
#undef VECTOR
#undef WIDTH
#undef VECTORS
#undef SHORT_RUN
#endif
#undef SIZED
#undef NAMED
#undef BITS
#undef REAL
