/* The products in both types for one instruction set, as the table PRESK_ROUTINES. */
#include <string.h>

#include "compressed.h"
#include "formats.h"
#include "host.h"
#include "weights.h"

/* A register tile is MR rows of NV vectors. One of a single vector needs more rows to stay busy. */
enum { MR = 6, TALLEST = 8 };
/* A tile's terms are elements, or the words of pairs.h: for one instruction, or split for two. */
enum { SINGLES, PAIRS, SPLIT_PAIRS };
/* Reading several rows side by side: how many, how far to look ahead in each, in bytes, and for how
 * many elements to follow them before computing. */
enum { STREAMS = 8, AHEAD = 256, FEW_DEPTH = 128 };
/* The bytes of a cache line, and the steps of k between which a tile looks ahead. */
enum { LINE = 64, STRETCH = 16 };
/* So few rows stay in the second cache, and can meet one panel after another. */
enum { CACHED_ROWS = 256 };
/* A left operand of so few elements has mostly just been computed, and needs no looking ahead. */
enum { CACHED_LEFT = 1 << 14 };
/* The most rows of thin.h's sweep and dots, and in bytes how far a sweep fetches and its room for sums. */
enum { THIN_ROWS = 32, DOTTED_ROWS = 12, SWEPT_AHEAD = 8192, SWEPT_SUMS = 1 << 18 };
/* The most bytes of a step of `fetch_stream`, and how far it looks ahead. */
enum { SHORT_STEP = 512, STREAM_AHEAD = 8192 };
/* The bytes of a b that stays in the first cache, and of one that stays in the second. */
enum { SMALL_RIGHT = 1 << 15, CACHED_RIGHT = 1 << 18 };
/* Products of so few multiply-adds go across their batch. */
enum { TINY_TERMS = 128 };
#if defined(PRESK_AVX512)
#define VECTOR_BYTES 64
#define NV 4
#define FMA_F64 _mm512_fmadd_pd
#define FMA_F32 _mm512_fmadd_ps
#elif defined(PRESK_AVX2)
#define VECTOR_BYTES 32
#define NV 2
#define FMA_F64 _mm256_fmadd_pd
#define FMA_F32 _mm256_fmadd_ps
#elif defined(__aarch64__)
#ifndef __clang__
/* GCC's first scheduler would load all of a tile's rows ahead, and spill sums to make room. */
#pragma GCC optimize("no-schedule-insns", "fp-contract=off")
#endif
#include <arm_neon.h>
#define VECTOR_BYTES 16
#define NV 4
#define FMA_F64(a, b, c) vfmaq_f64(c, a, b)
#define FMA_F32(a, b, c) vfmaq_f32(c, a, b)
#else
#define VECTOR_BYTES 16
#define NV 2
#define FMA_LANE(fma, a, b, c, lane) fma((a)[lane], (b)[lane], (c)[lane])
#define FMA_F64(a, b, c)                                                                          \
    (vector_f64) { FMA_LANE(__builtin_fma, a, b, c, 0), FMA_LANE(__builtin_fma, a, b, c, 1) }
#define FMA_F32(a, b, c)                                                                          \
    (vector_f32) {                                                                                \
        FMA_LANE(__builtin_fmaf, a, b, c, 0), FMA_LANE(__builtin_fmaf, a, b, c, 1),               \
            FMA_LANE(__builtin_fmaf, a, b, c, 2), FMA_LANE(__builtin_fmaf, a, b, c, 3)            \
    }
#endif

#define REGISTERS (8 * NV)
#if NV == 4
#define EACH_WIDTH(f, ...) f(__VA_ARGS__, 1) f(__VA_ARGS__, 2) f(__VA_ARGS__, 3) f(__VA_ARGS__, 4)
#else
#define EACH_WIDTH(f, ...) f(__VA_ARGS__, 1) f(__VA_ARGS__, 2)
#endif

#define EACH(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)

#include "squares.h"

#ifdef PRESK_AVX512
/* Naming the instruction here spares the compiler a flag. */
PRESK_INLINE raw add_pair(int terms, raw a, raw b, raw sum) {
    const __m512i x = (__m512i)a, y = (__m512i)b, upper = _mm512_set1_epi32(-65536);
    if (terms == PAIRS) {
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
        return sum;
    }
    sum = FMA_F32((raw)(x & upper), (raw)(y & upper), sum);
    return FMA_F32((raw)_mm512_slli_epi32(x, 16), (raw)_mm512_slli_epi32(y, 16), sum);
}
#endif

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t parts_of(int64_t n, int64_t size) { return (n + size - 1) / size; }

/* The length of each of so many parts of n, as a multiple of the unit. */
static inline int64_t part_length(int64_t n, int64_t parts, int64_t unit) {
    return parts_of(parts_of(n, parts), unit) * unit;
}

/* An operand: element (i, k) lies `i * across + k * deep` elements on, k being the summed index.
 * With `weights`, `start` is an element's number in them, `size` is 1 and `dtype` PRESK_I64. */
typedef struct {
    const char *start;
    int64_t across, deep, size;
    presk_dtype dtype;
    const presk_weights *weights;
} factor;

static inline factor moved(factor x, int64_t across, int64_t deep) {
    x.start += (across * x.across + deep * x.deep) * x.size;
    return x;
}

static inline factor transposed(factor x) {
    int64_t across = x.across;
    x.across = x.deep, x.deep = across;
    return x;
}

static inline factor dense_factor(const void *start, int64_t across, int64_t deep, presk_dtype dtype) {
    return (factor){start, across, deep, presk_width_of(dtype), dtype, NULL};
}

static inline presk_dtype dtype_at(const presk_call *call, int bit) { return (presk_dtype)(call->flags >> bit & 31); }

/* The right operand of a product or a pack, which is the call's operand of this number. */
static inline factor right_factor(const presk_call *call, int number, const int64_t *strides, presk_dtype wide) {
    const char *start = call->p[number];
    if (call->flags & PRESK_PACKED) return dense_factor(start, strides[0], strides[1], wide);
    if (call->flags & PRESK_RESTING)
        return (factor){start, strides[0], strides[1], 1, PRESK_I64, (const presk_weights *)call->p[number + 1]};
    return dense_factor(start, strides[0], strides[1], dtype_at(call, PRESK_RIGHT_BIT));
}

/* The memory of the next block of b, which the tiles of this one fetch into the second cache, a
 * `share` of its lines for each STRETCH of k. It is runs of `run` lines, `skip` bytes between them. */
typedef struct {
    const char *at;
    int64_t run, skip, left_in_run, lines, share, wait;
} lookahead;

/* It ends with the block's `stretches`, since what is fetched early may be evicted again. */
static inline lookahead runs_ahead(const void *start, int64_t runs, int64_t bytes, int64_t apart, int64_t stretches) {
    int64_t run = parts_of(bytes + ((intptr_t)start | apart) % LINE, LINE), lines = runs * run;
    if (stretches <= 0) return (lookahead){0};
    return (lookahead){start, run, apart - run * LINE, run, lines, parts_of(lines, stretches), stretches - lines};
}

/* So many lines and terms of an operand that is not packed. */
static inline lookahead factor_ahead(factor x, int64_t lines, int64_t depth, int64_t stretches) {
    const presk_weights *w = x.weights;
    if (lines <= 0 || depth <= 0) return (lookahead){0};
    if (w) {
        presk_place at = presk_weight_place(w, (intptr_t)x.start);
        return runs_ahead(at.words + at.k * w->panel_words / w->depth, parts_of(lines, PRESK_PANEL),
                          4 * depth * w->panel_words / w->depth, 4 * w->panel_words, stretches);
    }
    if (x.deep == 1) return runs_ahead(x.start, lines, depth * x.size, x.across * x.size, stretches);
    if (x.across == 1) return runs_ahead(x.start, depth, lines * x.size, x.deep * x.size, stretches);
    return (lookahead){0};
}

/* Of an operand that is read from end to end in `steps` of so many bytes: as much, further on. The
 * processor's own fetching lags behind short loads. Steps that may have wide gaps are left to it. */
PRESK_INLINE void fetch_stream(const void *start, int64_t steps, int64_t bytes) {
    if (bytes > SHORT_STEP) return;
    for (int64_t at = 0; at < steps * bytes; at += LINE) __builtin_prefetch((const char *)start + STREAM_AHEAD + at);
}

PRESK_INLINE void fetch_share(lookahead *x) {
    if (--x->wait >= 0) return;
    const char *at = x->at;
    int64_t count = least(x->share, x->lines), left = x->left_in_run;
    for (x->lines -= count; count > 0; count--) {
        __builtin_prefetch(at, 0, 2);
        at += LINE;
        if (!--left) at += x->skip, left = x->run;
    }
    x->at = at, x->left_in_run = left;
}

typedef struct {
    int64_t rows, depth, columns;
} cache_block;

enum { UNPACKED, IN_PANELS, IN_PAIRS };

/* c[i, j] = sum over k of a[i, k] * b[j, k]. A packed b has `across` as the length of a panel. */
typedef struct {
    int64_t rows, columns, depth;
    factor a, b;
    char *c;
    int64_t c_row, c_column;
    int resumes, packed;
    cache_block block;
} product;

#define REAL double
#define WIDE PRESK_F64
#define TYPED(name) name##_f64
#define FMA FMA_F64
#include "product.h"
#define REAL float
#define WIDE PRESK_F32
#define TYPED(name) name##_f32
#define FMA FMA_F32
#define HAS_RESTING
#include "product.h"
#include "collected.h"
#include "emulated.h"

static double peak(int64_t rounds) {
    volatile float seed = 0.5f;
    vector_f32 x = seed - (vector_f32){0}, sums[MR][NV];
    EACH(i, MR) EACH(j, NV) sums[i][j] = (float)(i * NV + j) - x;
    for (int64_t round = 0; round < rounds; round++)
        EACH(i, MR) EACH(j, NV) sums[i][j] = FMA_F32(x, x, sums[i][j]);
    EACH(i, MR) EACH(j, NV) seed = sums[i][j][0];
    return (double)rounds * MR * NV * (VECTOR_BYTES / sizeof(float));
}

const presk_routines PRESK_ROUTINES = {call_product_f64, call_product_f32, call_pack_f64,
                                       call_pack_f32, call_grouped_f64, call_grouped_f32,
                                       call_emulated_f32, call_dots_f32, call_windowed_f64,
                                       call_windowed_f32, call_collected_f32, peak};
