/* The variables of a tiled contraction. Each lane is one chain of fused multiply-adds, so a vector
 * that the machine lacks is computed lane by lane, with the same bits. */
#ifndef PRESK_VECTORS_H
#define PRESK_VECTORS_H

#include <stdint.h>

#include "formats.h"

/* Every function here is inlined, so no vector crosses a call. */
#pragma GCC diagnostic ignored "-Wpsabi"

/* An empty instruction hides the result, so that the compiler cannot put one lane into vectors. */
#if defined(__x86_64__)
#define PRESK_ONE_LANE(x) __asm__("" : "+x"(x))
#elif defined(__aarch64__)
#define PRESK_ONE_LANE(x) __asm__("" : "+w"(x))
#else
#define PRESK_ONE_LANE(x) (void)0
#endif

#define PRESK_SCALAR(name, real, fma)                                                             \
    PRESK_INLINE real presk_fma_##name(real a, real b, real c) {                                  \
        c = fma(a, b, c);                                                                         \
        PRESK_ONE_LANE(c);                                                                        \
        return c;                                                                                 \
    }
PRESK_SCALAR(f32x1, float, __builtin_fmaf)
PRESK_SCALAR(f64x1, double, __builtin_fma)

/* Instructions are named directly: compilers do not reliably find them in a loop over the lanes,
 * and <immintrin.h> would double the time of a small build. */
#define PRESK_BY_LANES(kind, lanes, fma) for (int j = 0; j < lanes; j++) c[j] = fma(a[j], b[j], c[j])
#define PRESK_X86(kind, lanes, fma) __asm__("vfmadd231p" #kind " %2, %1, %0" : "+v"(c) : "v"(a), "v"(b))
#define PRESK_ARM(kind, lanes, fma)                                                               \
    __asm__("fmla %0." #lanes #kind ", %1." #lanes #kind ", %2." #lanes #kind : "+w"(c) : "w"(a), "w"(b))

#if defined(__x86_64__) && defined(__FMA__)
#define PRESK_FMA_16 PRESK_X86
#define PRESK_FMA_32 PRESK_X86
#elif defined(__aarch64__)
#define PRESK_FMA_16 PRESK_ARM
#define PRESK_FMA_32 PRESK_BY_LANES
#else
#define PRESK_FMA_16 PRESK_BY_LANES
#define PRESK_FMA_32 PRESK_BY_LANES
#endif
#if defined(__AVX512F__)
#define PRESK_FMA_64 PRESK_X86
#else
#define PRESK_FMA_64 PRESK_BY_LANES
#endif

/* A stride of 0 or 1 is known when compiling. Subtracting 0 keeps the sign of -0. */
#define PRESK_VECTOR(name, real, lanes, FMA, kind, fma)                                           \
    typedef real presk_##name __attribute__((vector_size(lanes * sizeof(real))));                 \
    PRESK_INLINE presk_##name presk_spread_##name(real x) { return x - (presk_##name){0}; }       \
    PRESK_INLINE presk_##name presk_load_##name(const real *from, int64_t stride) {               \
        presk_##name x = {0};                                                                     \
        if (stride == 1) __builtin_memcpy(&x, from, sizeof x);                                    \
        else for (int j = 0; j < lanes; j++) x[j] = from[j * stride];                             \
        return x;                                                                                 \
    }                                                                                             \
    PRESK_INLINE void presk_store_##name(real *to, int64_t stride, presk_##name x) {              \
        if (stride == 1) __builtin_memcpy(to, &x, sizeof x);                                      \
        else for (int j = 0; j < lanes; j++) to[j * stride] = x[j];                               \
    }                                                                                             \
    PRESK_INLINE presk_##name presk_add_##name(presk_##name a, presk_##name b) { return a + b; }  \
    PRESK_INLINE presk_##name presk_fma_##name(presk_##name a, presk_##name b, presk_##name c) {  \
        FMA(kind, lanes, fma);                                                                    \
        return c;                                                                                 \
    }
PRESK_VECTOR(f32x4, float, 4, PRESK_FMA_16, s, __builtin_fmaf)
PRESK_VECTOR(f32x8, float, 8, PRESK_FMA_32, s, __builtin_fmaf)
PRESK_VECTOR(f32x16, float, 16, PRESK_FMA_64, s, __builtin_fmaf)
PRESK_VECTOR(f64x2, double, 2, PRESK_FMA_16, d, __builtin_fma)
PRESK_VECTOR(f64x4, double, 4, PRESK_FMA_32, d, __builtin_fma)
PRESK_VECTOR(f64x8, double, 8, PRESK_FMA_64, d, __builtin_fma)

/* Lanes of a narrow type are widened as they are loaded. */
#define PRESK_WIDENING(name, CODE, type, lanes)                                                   \
    PRESK_INLINE presk_f32x##lanes presk_load_##name##x##lanes(const type *from, int64_t stride) { \
        presk_f32x##lanes x = {0};                                                                \
        for (int j = 0; j < lanes; j++) x[j] = presk_float_from_##name(from[j * stride]);         \
        return x;                                                                                 \
    }
PRESK_NARROW_TYPES(PRESK_WIDENING, 4)
PRESK_NARROW_TYPES(PRESK_WIDENING, 8)
PRESK_NARROW_TYPES(PRESK_WIDENING, 16)

#endif
