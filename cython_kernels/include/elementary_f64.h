/* The elementary functions of a double. See elementary.h, and elementary_f32.h for the methods
   that the two types share. */
#ifndef PRESK_ELEMENTARY_F64_H
#define PRESK_ELEMENTARY_F64_H

#include "elementary_fits.h"

#define PRESK_ROUND 0x1.8p52
#define PRESK_LOG2E 0x1.71547652b82fep+0
#define PRESK_LN2_HIGH 0x1.62e42fefa39efp-1
#define PRESK_LN2_LOW 0x1.abc9e3b39803fp-56
#define PRESK_HALF_PI_HIGH 0x1.921fb54442d18p+0
#define PRESK_HALF_PI_LOW 0x1.1a62633145c07p-54

/* For -1418 <= x <= 710 or NaN. */
PRESK_INLINE double presk_exp_in_range(double x) {
    double shifted = __builtin_fma(x, PRESK_LOG2E, PRESK_ROUND + 2046);
    double n = shifted - (PRESK_ROUND + 2046);
    double r = __builtin_fma(n, -PRESK_LN2_LOW, __builtin_fma(n, -PRESK_LN2_HIGH, x));
    double p = __builtin_fma(presk_fit_exp(r), r, 1.0);
    uint64_t exponents = presk_bits_of_double(shifted);
    uint64_t half = (exponents >> 1) << 52;
    return p * presk_double_of_bits(half) * presk_double_of_bits((exponents << 52) - half);
}

PRESK_INLINE double presk_exp(double x) {
    x = presk_choose(x < -746.0, -1418.0, x);
    return presk_exp_in_range(presk_choose(x > 710.0, 710.0, x));
}

PRESK_INLINE double presk_log(double x) {
    const uint64_t root_half = 0x3FE6A09E667F3BCDu, one = 0x3FF0000000000000u;
    int subnormal = x < 0x1p-1022;
    uint64_t bits = presk_bits_of_double(presk_choose(subnormal, x * 0x1p52, x));
    uint64_t offset = bits + (one - root_half);
    /* AVX2 cannot convert 64-bit integers, so the exponent goes into the low bits of a double. */
    double biased = presk_double_of_bits(presk_bits_of_double(PRESK_ROUND) | (offset >> 52));
    double n = biased - presk_choose(subnormal, PRESK_ROUND + 1023 + 52, PRESK_ROUND + 1023);
    double f = presk_double_of_bits((offset & 0x000FFFFFFFFFFFFFu) + root_half) - 1.0;
    double tail = __builtin_fma(f * f, presk_fit_log(f), n * PRESK_LN2_LOW);
    double y = __builtin_fma(n, PRESK_LN2_HIGH, f + tail);
    y = presk_choose(x < __builtin_inf(), y, x);
    y = presk_choose(x == 0.0, -__builtin_inf(), y);
    return presk_choose(x < 0.0, __builtin_nan(""), y);
}

PRESK_INLINE double presk_tanh(double x) {
    double a = __builtin_fabs(x), z = x * x;
    double near = __builtin_fma(a * z, presk_fit_tanh_near(z), a);
    double far = 1.0 - 2.0 / (presk_exp_in_range(2.0 * presk_choose(a < 20.0, a, 20.0)) + 1.0);
    return __builtin_copysign(presk_choose(a > 0.75, far, near), x);
}

PRESK_INLINE double presk_erf(double x) {
    double a = __builtin_fabs(x);
    double near = __builtin_fma(a, presk_fit_erf_near(x * x), a);
    double far = 1.0 - presk_exp_in_range(presk_fit_erf_far(presk_choose(a < 6.0, a, 6.0) - 1.0));
    return __builtin_copysign(presk_choose(a > 1.0, far, near), x);
}

/* The angle quadrant pi/2 + high + low, with |high| <= pi/4 and low within its last place. */
typedef struct {
    unsigned quadrant;
    double high, low;
} presk_angle;

/* 64 digits of 2/pi, from this position in its table. */
PRESK_INLINE uint64_t presk_two_over_pi_at(int position) {
    const uint64_t *word = presk_two_over_pi + position / 64;
    int shift = position % 64;
    return (word[0] << shift) | (word[1] >> 1 >> (63 - shift));
}

/* Payne and Hanek's reduction of a finite a >= pi/4. With a = m 2^q, the digits of 2/pi above
   2^(1 - q) only add whole turns. The next 192 give the quadrant and 126 bits of the fraction, of
   which the double nearest to a multiple of pi/2 cancels 61. */
static inline presk_angle presk_reduce_angle(double a) {
    __extension__ typedef unsigned __int128 wide;
    uint64_t bits = presk_bits_of_double(a);
    uint64_t m = (bits & 0x000FFFFFFFFFFFFFu) | 0x0010000000000000u;
    int first = (int)(bits >> 52) - 1075 + 62;
    wide turns = ((wide)(m * presk_two_over_pi_at(first)) << 64) +
                 (wide)m * presk_two_over_pi_at(first + 64) +
                 (((wide)m * presk_two_over_pi_at(first + 128)) >> 64);

    /* The fraction is read as signed, in three parts that each fit a double. */
    wide fraction = turns << 2;
    const uint64_t part = ((uint64_t)1 << 43) - 1;
    double upper = (double)((int64_t)(fraction >> 64) >> 22) * 0x1p-42;
    double middle = (double)((uint64_t)(fraction >> 43) & part) * 0x1p-85;
    double lower = (double)((uint64_t)fraction & part) * 0x1p-128;
    double sum = upper + middle;
    double rest = ((upper - sum) + middle) + lower;

    double product = sum * PRESK_HALF_PI_HIGH;
    double error = __builtin_fma(sum, PRESK_HALF_PI_HIGH, -product) +
                   __builtin_fma(rest, PRESK_HALF_PI_HIGH, sum * PRESK_HALF_PI_LOW);
    double high = product + error;
    unsigned quadrant = (unsigned)(turns >> 126) + (unsigned)(fraction >> 127);
    presk_angle angle = {quadrant, high, (product - high) + error};
    return angle;
}

/* sin(a + quadrants pi/2) for a >= 0. */
PRESK_INLINE double presk_sin_with_phase(double a, unsigned quadrants) {
    if (!(a < __builtin_inf())) return a - a;
    presk_angle angle = {0, a, 0.0};
    if (a > PRESK_HALF_PI_HIGH / 2) angle = presk_reduce_angle(a);
    unsigned quadrant = angle.quadrant + quadrants;
    double r = angle.high, z = r * r;
    double y = quadrant & 1 ? 1.0 + __builtin_fma(z, presk_fit_cos(z), -r * angle.low)
                            : r + __builtin_fma(r * z, presk_fit_sin(z), angle.low);
    return quadrant & 2 ? -y : y;
}

PRESK_INLINE double presk_sin(double x) {
    double y = presk_sin_with_phase(__builtin_fabs(x), 0);
    return __builtin_signbit(x) ? -y : y;
}

PRESK_INLINE double presk_cos(double x) { return presk_sin_with_phase(__builtin_fabs(x), 1); }

#endif
