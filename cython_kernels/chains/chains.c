/* The routines of chains.h, for any processor and for those with FMA. */
#include "chains.h"

#include <stdint.h>
#include <string.h>

/* The greatest power of two that is at most |x|. */
static inline double binade(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits &= UINT64_C(0x7ff0000000000000);
    memcpy(&x, &bits, sizeof bits);
    return x;
}

#define CHAINS(name, target, type, fused, unit, weighs)                                          \
    target static void name(const double *row, const double *panel, ptrdiff_t depth,             \
                            double margin, presk_chained *out) {                                 \
        type totals[PRESK_CHAINS] = {0};                                                         \
        double ceilings[PRESK_CHAINS] = {0}, squares[PRESK_CHAINS] = {0};                        \
        for (ptrdiff_t k = 0; k < depth; k++, panel += PRESK_CHAINS) {                           \
            const double factor = row[k];                                                        \
            for (int j = 0; j < PRESK_CHAINS; j++) {                                             \
                totals[j] = fused((type)factor, (type)panel[j], totals[j]);                      \
                if (!weighs) continue;                                                           \
                const double half = binade(totals[j] * margin) * unit;                           \
                const double term = __builtin_fabs(factor * margin * panel[j]);                  \
                const double ceiling = term < half ? term : half;                                \
                ceilings[j] += ceiling;                                                          \
                squares[j] += ceiling * ceiling;                                                 \
            }                                                                                    \
        }                                                                                        \
        for (int j = 0; j < PRESK_CHAINS; j++) out->totals[j] = totals[j];                       \
        memcpy(out->ceilings, ceilings, sizeof ceilings);                                        \
        memcpy(out->squares, squares, sizeof squares);                                           \
    }

#define VARIANTS(name, target)                                                                   \
    CHAINS(name##_f64, target, double, __builtin_fma, 0x1p-53, 0)                                \
    CHAINS(name##_f64_weighing, target, double, __builtin_fma, 0x1p-53, 1)                       \
    CHAINS(name##_f32, target, float, __builtin_fmaf, 0x1p-24, 0)                                \
    CHAINS(name##_f32_weighing, target, float, __builtin_fmaf, 0x1p-24, 1)                       \
    static const presk_chains name[2][2] = {{name##_f64, name##_f64_weighing},                   \
                                            {name##_f32, name##_f32_weighing}};

VARIANTS(baseline, )
#ifdef __x86_64__
VARIANTS(avx2, __attribute__((target("avx2,fma"))))
#endif

presk_chains presk_chains_in(int single, int weighs) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return avx2[!!single][!!weighs];
#endif
    return baseline[!!single][!!weighs];
}
