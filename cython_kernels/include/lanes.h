/* Sums and maxima in 16 lanes, whatever the machine's vector width: term r goes to lane r mod 16,
 * and the lanes fold at distances 8, 4, 2 and 1. A maximum keeps a NaN.
 *
 * Included once for each type, with REAL, BITS (an integer as wide) and NAMED defined. */
#include <string.h>

#ifndef PRESK_CUDA /* There each lane is a thread. */
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
/* A longer run of terms than this comes from memory, and asks for it so far ahead. */
#define SHORT_RUN 32
#define BYTES_AHEAD 2048
#define VECTORS (16 * (int)sizeof(REAL) / VECTOR_BYTES)
#define VECTOR NAMED(lanes, _vector)
#define MASK NAMED(lanes, _mask)
#define EACH_VECTOR _Pragma("GCC unroll 8") for (int v = 0; v < VECTORS; v++)

typedef REAL VECTOR __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(REAL))));
typedef BITS MASK __attribute__((vector_size(VECTOR_BYTES)));
typedef struct {
    VECTOR part[VECTORS];
    MASK nans;    /* Where a maximum has passed over a NaN. */
    int64_t next; /* The lane of the next term. */
} NAMED(lanes, );

PRESK_INLINE VECTOR NAMED(sum, _vectors)(VECTOR a, VECTOR b) { return a + b; }
PRESK_INLINE REAL NAMED(sum, _scalars)(REAL a, REAL b) { return a + b; }
PRESK_INLINE VECTOR NAMED(max, _vectors)(VECTOR a, VECTOR b) {
    MASK larger = (MASK)(b > a);
    return (VECTOR)(((MASK)b & larger) | ((MASK)a & ~larger));
}
PRESK_INLINE REAL NAMED(max, _scalars)(REAL a, REAL b) { return b > a ? b : a; }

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
                __builtin_prefetch((const void *)((intptr_t)x + BYTES_AHEAD));                    \
                NAMED(name, _round)(lanes, x);                                                    \
            }                                                                                     \
            if (lanes->next == 0)                                                                 \
                for (; n >= 16; x += 16, n -= 16) NAMED(name, _round)(lanes, x);                  \
            if (n == 0) return;                                                                   \
            REAL padded[16];                                                                      \
            int64_t count = n < 16 - lanes->next ? n : 16 - lanes->next;                          \
            for (int lane = 0; lane < 16; lane++) padded[lane] = (REAL)(identity);                \
            memcpy(padded + lanes->next, x, (size_t)count * sizeof(REAL));                        \
            NAMED(name, _round)(lanes, padded);                                                   \
            lanes->next = (lanes->next + count) % 16;                                             \
            x += count, n -= count;                                                               \
        }                                                                                         \
    }                                                                                             \
    PRESK_INLINE REAL NAMED(name, _end)(NAMED(lanes, ) * lanes) {                                 \
        _Pragma("GCC unroll 4") for (int half = VECTORS / 2; half > 0; half /= 2)                 \
            _Pragma("GCC unroll 4") for (int v = 0; v < half; v++)                                \
                lanes->part[v] = NAMED(name, _vectors)(lanes->part[v], lanes->part[v + half]);    \
        REAL rest[16 / VECTORS];                                                                  \
        memcpy(rest, &lanes->part[0], sizeof rest);                                               \
        BITS unordered = 0;                                                                       \
        for (int lane = 0; drops_nan && lane < 16 / VECTORS; lane++) unordered |= lanes->nans[lane];\
        _Pragma("GCC unroll 4") for (int half = 8 / VECTORS; half > 0; half /= 2)                 \
            _Pragma("GCC unroll 8") for (int lane = 0; lane < half; lane++)                       \
                rest[lane] = NAMED(name, _scalars)(rest[lane], rest[lane + half]);                \
        return unordered ? (REAL)PRESK_NAN : rest[0] + 0;                                         \
    }

REDUCTION(sum, 0, 0)
REDUCTION(max, -PRESK_INFINITY, 1)

#undef REDUCTION
#undef EACH_VECTOR
#undef MASK
#undef VECTOR
#undef VECTORS
#undef BYTES_AHEAD
#undef SHORT_RUN
#undef VECTOR_BYTES
#endif
#undef NAMED
#undef BITS
#undef REAL
