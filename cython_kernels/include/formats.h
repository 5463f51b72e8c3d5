/* The element types, as in presk/types/formats.py. A narrow type is a row and its conversions,
 * which have no branch, so that loops over them vectorise, and do not mind flushed subnormals. */
#ifndef PRESK_FORMATS_H
#define PRESK_FORMATS_H

#include "elementary_bits.h"

/* The name, the code and C's type, in the order of the codes. */
#define PRESK_NARROW_TYPES(ROW, ...)                                                              \
    ROW(bf16, PRESK_BF16, uint16_t, __VA_ARGS__)                                                  \
    ROW(f16, PRESK_F16, uint16_t, __VA_ARGS__)                                                    \
    ROW(f8e5m2, PRESK_F8E5M2, uint8_t, __VA_ARGS__)                                               \
    ROW(f8e4m3, PRESK_F8E4M3, uint8_t, __VA_ARGS__)

/* To nearest, ties to even. A NaN is made quiet, so that it stays one without its lower half. */
PRESK_INLINE uint16_t presk_bf16_from_float(float x) {
    uint32_t bits = presk_bits_of_float(x);
    uint32_t nearest = bits + 0x7FFFu + ((bits >> 16) & 1u);
    return (uint16_t)((x != x ? bits | 0x00400000u : nearest) >> 16);
}

PRESK_INLINE float presk_float_from_bf16(uint16_t bits) {
    return presk_float_of_bits((uint32_t)bits << 16);
}

PRESK_INLINE float presk_rounded_to_bf16(float x) { return presk_float_from_bf16(presk_bf16_from_float(x)); }

/* The nearest number of any type that f32 holds. `code` is Rounding.code of presk/data/nearest.py,
 * and a constant wherever this is inlined, so only a dozen vector instructions remain. */
typedef struct {
    int fraction_bits, least_exponent, greatest_exponent;
    float largest, beyond;
} presk_rounding;

PRESK_INLINE presk_rounding presk_rounding_of(int code) {
    int fraction_bits = code & 31, bias = (1 << (code >> 5 & 15)) / 2 - 1, top = code >> 9 & 3;
    int greatest = bias + (top > 0);
    uint32_t steps = top == 1 ? 2 : 1;
    float largest = presk_float_of_bits(((uint32_t)(greatest + 128) << 23) - (steps << (23 - fraction_bits)));
    float beyond = top == 2 || code >> 11 ? largest : top ? __builtin_nanf("") : __builtin_inff();
    presk_rounding to = {fraction_bits, 1 - bias, greatest, largest, beyond};
    return to;
}

/* Adding a power of two that is large enough rounds away the digits that the type lacks. */
PRESK_INLINE double presk_nearest(double x, double code) {
    const presk_rounding to = presk_rounding_of((int)code);
    const double least = presk_double_of_bits((uint64_t)(to.least_exponent + 1023) << 52);
    double size = __builtin_fabs(x), power = presk_double_of_bits(presk_bits_of_double(x) & 0x7FFull << 52);
    power = presk_choose(power < least, least, presk_choose(power > 1e39, 1.0, power));
    double shift = power * (double)(1ull << (52 - to.fraction_bits));
    size = size + shift - shift;
    return __builtin_copysign(presk_choose(size > to.largest, to.beyond, size), x);
}

PRESK_INLINE float presk_nearestf(float x, float code) {
    const presk_rounding to = presk_rounding_of((int)code);
    const int dropped = 23 - to.fraction_bits;
    const int32_t least = (to.least_exponent + 127) << 23;
    float size = __builtin_fabsf(x);
    int32_t bits = (int32_t)presk_bits_of_float(size);
    if (to.least_exponent == -126) {
        /* Its subnormals are those of f32, and its power of two might not be a number. */
        uint32_t half = dropped ? (1u << dropped) / 2 - 1 + (bits >> dropped & 1) : 0;
        size = presk_choosef(x != x, size, presk_float_of_bits((bits + half) >> dropped << dropped));
    } else {
        const int32_t most = (to.greatest_exponent + 128) << 23;
        int32_t power = bits & 0x7F800000;
        power = power < least ? least : power;
        power = power > most ? most : power;
        float shift = presk_float_of_bits((uint32_t)(power + (dropped << 23)));
        size = presk_choosef(!dropped & (bits >= least), size, size + shift - shift);
    }
    return __builtin_copysignf(presk_choosef(size > to.largest, to.beyond, size), x);
}

/* The bits of a type with `e` bits of exponent, fewer than f32 has, and `m` of fraction. One that
 * lacks infinities has numbers in its top exponent, and then a NaN. */
PRESK_INLINE uint32_t presk_encoded(float x, int e, int m, int lacks_infinities) {
    const int32_t dropped = 23 - m, rebias = 128 - (1 << e) / 2, fraction = (1 << m) - 1;
    const int32_t beyond = (1 << (e + m)) - 1 - (lacks_infinities ? 0 : fraction);
    /* Floats near this one are as far apart as the subnormals are, so adding it rounds to one. */
    const int32_t shift = (rebias + 1 + dropped) << 23;
    uint32_t bits = presk_bits_of_float(x);
    int32_t size = (int32_t)(bits & 0x7FFFFFFFu);
    int32_t normal = (size - (rebias << 23) + ((1 << dropped) / 2 - 1) + (size >> dropped & 1)) >> dropped;
    int32_t subnormal = (int32_t)presk_bits_of_float(__builtin_fabsf(x) + presk_float_of_bits((uint32_t)shift)) - shift;
    int32_t is_subnormal = -(size < (rebias + 1) << 23);
    int32_t rounded = (subnormal & is_subnormal) | ((normal < beyond ? normal : beyond) & ~is_subnormal);
    int32_t payload = lacks_infinities ? 0 : ((1 << m) / 2 | (size >> dropped & fraction)) & -(size > 0x7F800000);
    return bits >> 31 << (e + m) | (uint32_t)(rounded | payload);
}

PRESK_INLINE float presk_decoded(uint32_t bits, int e, int m, int lacks_infinities) {
    const int32_t dropped = 23 - m, rebias = (128 - (1 << e) / 2) << 23, all = (1 << (e + m)) - 1;
    const uint32_t least_normal = (uint32_t)rebias + (1u << 23);
    int32_t size = (int32_t)(bits & (uint32_t)all) << dropped;
    int32_t special = lacks_infinities ? (0x7FC00000 - rebias - (all << dropped)) & -(size == all << dropped)
                                       : rebias & -(size >= all >> m << 23);
    float subnormal = presk_float_of_bits((uint32_t)size + least_normal) - presk_float_of_bits(least_normal);
    float magnitude = presk_choosef(size < 1 << 23, subnormal, presk_float_of_bits((uint32_t)(size + rebias + special)));
    return presk_float_of_bits(presk_bits_of_float(magnitude) | bits >> (e + m) << 31);
}

#define PRESK_CONVERSIONS(name, type, e, m, lacks_infinities)                                     \
    PRESK_INLINE type presk_##name##_from_float(float x) {                                        \
        return (type)presk_encoded(x, e, m, lacks_infinities);                                    \
    }                                                                                             \
    PRESK_INLINE float presk_float_from_##name(type bits) {                                       \
        return presk_decoded(bits, e, m, lacks_infinities);                                       \
    }                                                                                             \
    PRESK_INLINE float presk_rounded_to_##name(float x) {                                         \
        return presk_nearestf(x, m | e << 5 | lacks_infinities << 9);                             \
    }
PRESK_CONVERSIONS(f16, uint16_t, 5, 10, 0)
PRESK_CONVERSIONS(f8e5m2, uint8_t, 5, 2, 0)
PRESK_CONVERSIONS(f8e4m3, uint8_t, 4, 3, 1)

/* What follows from the rows. */

#define PRESK_ROW(name, CODE, type, ...) CODE,
typedef enum { PRESK_F64, PRESK_F32, PRESK_NARROW_TYPES(PRESK_ROW, ) PRESK_REAL_TYPES, PRESK_I64 = 31 } presk_dtype;
#undef PRESK_ROW

#define PRESK_ROW(name, CODE, type, ...) dtype == CODE ? #name:
PRESK_INLINE const char *presk_name_of(presk_dtype dtype) {
    return PRESK_NARROW_TYPES(PRESK_ROW, ) dtype == PRESK_F64 ? "f64" : dtype == PRESK_F32 ? "f32" : "i64";
}
#undef PRESK_ROW

#define PRESK_ROW(name, CODE, type, ...) dtype == CODE ? (int)sizeof(type):
PRESK_INLINE int presk_width_of(presk_dtype dtype) {
    return PRESK_NARROW_TYPES(PRESK_ROW, ) dtype == PRESK_F32 ? 4 : 8;
}
#undef PRESK_ROW

/* The element of a narrow type or of f32 that the low bits hold. */
#define PRESK_ROW(name, CODE, type, ...) dtype == CODE ? presk_float_from_##name((type)bits):
PRESK_INLINE float presk_widened(presk_dtype dtype, uint32_t bits) {
    return PRESK_NARROW_TYPES(PRESK_ROW, ) presk_float_of_bits(bits);
}
#undef PRESK_ROW

/* The nearest number of a narrow type or of f32. */
#define PRESK_ROW(name, CODE, type, ...) dtype == CODE ? presk_rounded_to_##name(x):
PRESK_INLINE float presk_rounded(presk_dtype dtype, float x) { return PRESK_NARROW_TYPES(PRESK_ROW, ) x; }
#undef PRESK_ROW

/* An element of an array of a narrow type or of f32. */
#define PRESK_ROW(name, CODE, type, ...) dtype == CODE ? presk_float_from_##name(((const type *)array)[i]):
static inline __attribute__((always_inline)) float presk_float_at(presk_dtype dtype, const void *array, int64_t i) {
    return PRESK_NARROW_TYPES(PRESK_ROW, )((const float *)array)[i];
}
#undef PRESK_ROW

/* Stores an element in an array of any real type. */
#define PRESK_ROW(name, CODE, type, ...) else if (dtype == CODE) ((type *)array)[i] = presk_##name##_from_float((float)x);
static inline void presk_set_real(presk_dtype dtype, void *array, int64_t i, double x) {
    if (dtype == PRESK_F64) ((double *)array)[i] = x;
    PRESK_NARROW_TYPES(PRESK_ROW, )
    else ((float *)array)[i] = (float)x;
}
#undef PRESK_ROW

/* Calls f(dtype, ...) with a constant for the type, which is narrow or else `wide`, so that an
 * inlined f is compiled once for each. */
#define PRESK_CASE(name, CODE, type, dtype, f, ...) if ((dtype) == CODE) f(CODE, __VA_ARGS__); else
#define PRESK_SPECIALIZE(dtype, wide, f, ...)                                                     \
    do { PRESK_NARROW_TYPES(PRESK_CASE, dtype, f, __VA_ARGS__) f(wide, __VA_ARGS__); } while (0)

#endif
