/* The bits must not depend on the flags that a file is compiled with. Those that change results are
 * refused: by the compiler where it tells of them, and otherwise when the program starts. */
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || (defined(__GCC_IEC_559) && !__GCC_IEC_559)
#error "the flags allow fast math, which changes results"
#endif
#if __FLT_EVAL_METHOD__ == 2 || __FLT_EVAL_METHOD__ == -1
#error "excess precision changes results: add -msse2 -mfpmath=sse"
#endif

#ifdef __clang__
/* Clang has no macro for reassociation, reciprocals, unsigned zeros or approximate functions. It
 * does reject this pragma under any of them. */
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(except, on, push) /* The flags allow fast math, which changes results. */
#pragma float_control(pop)
#pragma clang diagnostic pop
#pragma STDC FP_CONTRACT OFF
#elif !defined(__STRICT_ANSI__)
/* Outside its ISO modes, GCC fuses multiply-adds unless it is told not to. */
#pragma GCC optimize("fp-contract=off")
#endif

#include <stdio.h>

void _Exit(int);

/* A volatile is computed as written. Each answer holds in any rounding mode of the host's. */
__attribute__((constructor)) static void presk_require_strict_arithmetic(void) {
    static volatile double stored, in[] = {1 + 0x1p-30, 0x1p60, 1, 49, -0.0};
    static volatile double infinity = __builtin_inf(), not_a_number = __builtin_nan("");
    const double near_one = in[0], large = in[1], one = in[2], unordered = not_a_number;
    const char *fault = NULL;

    stored = in[0] * in[0];
    if (near_one * near_one - stored != 0) fault = "fused multiply-adds";
    stored = in[1] + in[2];
    if ((large + one) - large != stored - in[1]) fault = "reassociation";
    if (in[3] / 49 != 1) fault = "reciprocals";
    stored = in[4] * 0.0;
    if (!__builtin_signbit(stored)) fault = "unsigned zeros";
    if (infinity != __builtin_inf() || unordered == unordered) fault = "finite numbers only";
    if (!__builtin_isinf(infinity) || !__builtin_isnan(unordered)) fault = "finite numbers only";
    if (!fault) return;
    fprintf(stderr, "the compiler's flags allow fast math (%s), which changes results\n", fault);
    _Exit(1);
}
