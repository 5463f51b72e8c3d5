/* The inner loops of the ufuncs in elementary.pyx, for any processor and for those with FMA. */
#include <fenv.h>
#include <stddef.h>
#include <stdint.h>

#include "elementary.h"
#include "formats.h"

typedef void (*presk_loop)(char **args, const intptr_t *count, const intptr_t *steps, void *data);

#define AT(type, operand) (*(type *)(args[operand] + i * steps[operand]))

/* A function computes both sides of each choice, so the exception flags that it leaves mean
   nothing. They are cleared, or NumPy would warn of them. */
#define UNARY(name, target, type, function)                                                      \
    target static void name(char **args, const intptr_t *count, const intptr_t *steps,           \
                            void *data) {                                                        \
        const intptr_t n = *count;                                                               \
        if (steps[0] == sizeof(type) && steps[1] == sizeof(type)) {                              \
            const type *x = (const type *)args[0];                                               \
            type *y = (type *)args[1];                                                           \
            for (intptr_t i = 0; i < n; i++) y[i] = function(x[i]);                              \
        } else {                                                                                 \
            for (intptr_t i = 0; i < n; i++) AT(type, 1) = function(AT(type, 0));                \
        }                                                                                        \
        feclearexcept(FE_ALL_EXCEPT);                                                            \
    }

#define TERNARY(name, target, type, function)                                                    \
    target static void name(char **args, const intptr_t *count, const intptr_t *steps,           \
                            void *data) {                                                        \
        const intptr_t n = *count;                                                               \
        for (intptr_t i = 0; i < n; i++)                                                         \
            AT(type, 3) = function(AT(type, 0), AT(type, 1), AT(type, 2));                       \
    }

#define FUNCTIONS(X, variant, target)                                                            \
    X(UNARY, variant, target, presk_exp)                                                         \
    X(UNARY, variant, target, presk_log)                                                         \
    X(UNARY, variant, target, presk_tanh)                                                        \
    X(UNARY, variant, target, presk_sin)                                                         \
    X(UNARY, variant, target, presk_cos)                                                         \
    X(UNARY, variant, target, presk_erf)                                                         \
    X(TERNARY, variant, target, __builtin_fma)

#define DEFINE(LOOP, variant, target, function)                                                  \
    LOOP(variant##_##function##f, target, float, function##f)                                    \
    LOOP(variant##_##function, target, double, function)

#define LIST(LOOP, variant, target, function) variant##_##function##f, variant##_##function,

FUNCTIONS(DEFINE, baseline, )
static presk_loop baseline[] = {FUNCTIONS(LIST, baseline, )};

#ifdef __x86_64__
FUNCTIONS(DEFINE, avx2, __attribute__((target("avx2,fma"))))
static presk_loop avx2[] = {FUNCTIONS(LIST, avx2, )};
#endif

/* The float and the double loop of each function, in the order of FUNCTIONS. */
presk_loop *presk_elementary_loops(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return avx2;
#endif
    return baseline;
}

PRESK_INLINE void widen_as(presk_dtype dtype, float *restrict to, const void *restrict from, int64_t n) {
    for (int64_t i = 0; i < n; i++) to[i] = presk_float_at(dtype, from, i);
}

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) static void avx2_widen(int dtype, float *to, const void *from, int64_t n) {
    PRESK_SPECIALIZE(dtype, PRESK_F32, widen_as, to, from, n);
}
#endif

void presk_widen(int dtype, float *to, const void *from, int64_t n) {
#ifdef __x86_64__
    if (presk_elementary_loops() == avx2) {
        avx2_widen(dtype, to, from, n);
        return;
    }
#endif
    PRESK_SPECIALIZE(dtype, PRESK_F32, widen_as, to, from, n);
}
