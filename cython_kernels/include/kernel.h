/* All that generated kernels call. */
#ifndef PRESK_KERNEL_H
#define PRESK_KERNEL_H

#include "call.h"
#include "elementary.h"
#include "formats.h"
#include "random.h"
#ifndef PRESK_CUDA
#include "compressed.h"
#include "vectors.h"
#endif
#include "weights.h"

#define PRESK_INFINITY __builtin_inf()
#define PRESK_NAN __builtin_nan("")

typedef const double *__restrict presk_in_f64;
typedef const float *__restrict presk_in_f32;
typedef const int64_t *__restrict presk_in_i64;
typedef double *__restrict presk_out_f64;
typedef float *__restrict presk_out_f32;
typedef int64_t *__restrict presk_out_i64;
#define PRESK_ROW(name, CODE, type, ...)                                                          \
    typedef const type *__restrict presk_in_##name;                                               \
    typedef type *__restrict presk_out_##name;
PRESK_NARROW_TYPES(PRESK_ROW, )
#undef PRESK_ROW

#ifndef PRESK_CUDA
#define ELEMENT int8_t
#define SIZED(name) presk_##name##8
#include "chunks.h"
#define ELEMENT int16_t
#define SIZED(name) presk_##name##16
#include "chunks.h"
#define ELEMENT int32_t
#define SIZED(name) presk_##name##32
#include "chunks.h"
#define ELEMENT int64_t
#define SIZED(name) presk_##name##64
#include "chunks.h"
#endif

#define REAL double
#define BITS int64_t
#define SIZED(name) presk_##name##64
#define NAMED(name, part) presk_##name##part
#include "prefix.h"
#include "lanes.h"
#define REAL float
#define BITS int32_t
#define SIZED(name) presk_##name##32
#define NAMED(name, part) presk_##name##f##part
#include "prefix.h"
#include "lanes.h"

/* The floor of a real in [0, 2^52). Unlike a conversion, this has vector instructions in AVX2. */
PRESK_INLINE int64_t presk_index(double x) {
    double shifted = __builtin_floor(x) + 0x1p52;
    int64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    return bits - 0x4330000000000000;
}

/* The same in [0, 2^24]. */
PRESK_INLINE int64_t presk_indexf(float x) { return (int32_t)x; }

/* The first class at which the running sum of the softmax passes the draw, or else the last. */
static inline int64_t presk_pick(const double *x, int64_t stride, int64_t n, double draw) {
    double top = -PRESK_INFINITY, total = 0, passed = 0;
    for (int64_t i = 0; i < n; i++) top = x[i * stride] > top ? x[i * stride] : top;
    for (int64_t i = 0; i < n; i++) total += presk_exp(x[i * stride] - top);
    for (int64_t i = 0; i < n; i++) {
        passed += presk_exp(x[i * stride] - top) / total;
        if (draw < passed) return i;
    }
    return n - 1;
}

/* Whether position i comes after position j in a stable sort. */
PRESK_INLINE int presk_follows(const double *x, int64_t stride, int64_t i, int64_t j) {
    return (x[i * stride] > x[j * stride]) | ((x[i * stride] == x[j * stride]) & (i > j));
}

/* Fills a hole in a heap of positions, in which each comes after its children. */
PRESK_INLINE void presk_sift(const double *x, int64_t stride, int64_t *heap, int64_t step, int64_t size,
                             int64_t hole, int64_t position) {
    for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {
        if (child + 1 < size) child += presk_follows(x, stride, heap[(child + 1) * step], heap[child * step]);
        if (presk_follows(x, stride, position, heap[child * step])) break;
        heap[hole * step] = heap[child * step];
    }
    heap[hole * step] = position;
}

/* The positions of the k least of n numbers, in order. A heap needs no memory beside the result. */
static inline void presk_order(const double *x, int64_t stride, int64_t n, int64_t *out, int64_t step, int64_t k) {
    if (!k) return;
    for (int64_t i = k - 1; i >= 0; i--) presk_sift(x, stride, out, step, k, i, i);
    for (int64_t i = k; i < n; i++)
        if (x[i * stride] < x[out[0] * stride]) presk_sift(x, stride, out, step, k, 0, i);
    while (--k) {
        int64_t position = out[k * step];
        out[k * step] = out[0];
        presk_sift(x, stride, out, step, k, 0, position);
    }
}

/* The draws numbered first, first + step, and so on. */
static __attribute__((noinline, unused)) void presk_uniform_row(const uint8_t *key, int64_t first,
                                                                int64_t step, double *out,
                                                                int64_t stride, int64_t n) {
    int64_t together = step == 1 && stride == 1 ? n : 1;
    for (int64_t i = 0; i < n; i += together)
        presk_uniform(key, first + i * step, together, out + i * stride);
}

#endif
