/* The bits must not depend on the flags of a program that embeds this file. Outside its ISO modes,
 * GCC fuses multiply-adds unless it is told not to. */
#ifdef __FAST_MATH__
#error "-ffast-math changes results"
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#elif !defined(__STRICT_ANSI__)
#pragma GCC optimize("fp-contract=off")
#endif
