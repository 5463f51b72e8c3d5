/* Reals as bit patterns, and the conversions of bf16. */
#ifndef PRESK_ELEMENTARY_BITS_H
#define PRESK_ELEMENTARY_BITS_H

#include <stdint.h>

/* A call left in a loop would stop it from being vectorised. */
#ifndef PRESK_INLINE
#define PRESK_INLINE static inline __attribute__((always_inline))
#endif

PRESK_INLINE uint32_t presk_bits_of_float(float x) {
    uint32_t bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
}

PRESK_INLINE float presk_float_of_bits(uint32_t bits) {
    float x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

PRESK_INLINE uint64_t presk_bits_of_double(double x) {
    uint64_t bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
}

PRESK_INLINE double presk_double_of_bits(uint64_t bits) {
    double x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

/* `condition ? a : b`. Given that operator and a constant, gcc copies the code that follows into
   both arms, and the vector loop then computes on the very values that were to be replaced. */
PRESK_INLINE float presk_choosef(int condition, float a, float b) {
    uint32_t mask = -(uint32_t)condition;
    return presk_float_of_bits((presk_bits_of_float(a) & mask) | (presk_bits_of_float(b) & ~mask));
}

PRESK_INLINE double presk_choose(int condition, double a, double b) {
    uint64_t mask = -(uint64_t)condition;
    return presk_double_of_bits((presk_bits_of_double(a) & mask) |
                                (presk_bits_of_double(b) & ~mask));
}

/* To nearest, ties to even. A NaN is made quiet, so that it stays one without its lower half. */
PRESK_INLINE float presk_rounded_to_bf16(float x) {
    uint32_t bits = presk_bits_of_float(x);
    uint32_t nearest = bits + 0x7FFFu + ((bits >> 16) & 1u);
    return presk_float_of_bits((x != x ? bits | 0x00400000u : nearest) & 0xFFFF0000u);
}

PRESK_INLINE uint16_t presk_bf16_from_float(float x) {
    return (uint16_t)(presk_bits_of_float(presk_rounded_to_bf16(x)) >> 16);
}

PRESK_INLINE float presk_float_from_bf16(uint16_t bits) {
    return presk_float_of_bits((uint32_t)bits << 16);
}

#endif
