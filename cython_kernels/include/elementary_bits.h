/* Reals as bit patterns. */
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

#endif
