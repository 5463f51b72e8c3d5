/* The elementary functions of a float. See elementary.h. */
#ifndef PRESK_ELEMENTARY_F32_H
#define PRESK_ELEMENTARY_F32_H

#include "elementary_fits.h"

/* Adding this to a small number rounds it to an integer, which the sum's lowest bits then hold. */
#define PRESK_ROUNDF 0x1.8p23f
#define PRESK_LOG2EF 0x1.715476p+0f
#define PRESK_LN2F_HIGH 0x1.62e43p-1f
#define PRESK_LN2F_LOW -0x1.05c61p-29f

/* The lesser of a magnitude and a limit, in one integer operation. A NaN gives the limit. */
PRESK_INLINE float presk_at_mostf(float magnitude, float limit) {
    int32_t a = (int32_t)presk_bits_of_float(magnitude), b = (int32_t)presk_bits_of_float(limit);
    return presk_float_of_bits((uint32_t)(a < b ? a : b));
}

/* exp x = 2^n exp r with |r| <= (ln 2)/2, for -176 <= x <= 89 or NaN. */
PRESK_INLINE float presk_expf_in_range(float x) {
    float shifted = __builtin_fmaf(x, PRESK_LOG2EF, PRESK_ROUNDF + 254);
    float n = shifted - (PRESK_ROUNDF + 254);
    float r = __builtin_fmaf(n, -PRESK_LN2F_LOW, __builtin_fmaf(n, -PRESK_LN2F_HIGH, x));
    float p = __builtin_fmaf(presk_fit_expf(r), r, 1.0f);
    /* 2^n may be no float. It is two factors whose biased exponents add up to n + 254, and only
       the second product rounds, to a subnormal or to infinity. */
    uint32_t exponents = presk_bits_of_float(shifted);
    uint32_t half = (exponents >> 1) << 23;
    return p * presk_float_of_bits(half) * presk_float_of_bits((exponents << 23) - half);
}

PRESK_INLINE float presk_expf(float x) {
    /* At -176 both factors are 0. That avoids an underflow, on which some processors stall. */
    x = presk_choosef(x < -104.0f, -176.0f, x);
    return presk_expf_in_range(presk_choosef(x > 89.0f, 89.0f, x));
}

/* log x = n ln 2 + log(1 + f) with 1 + f between the square roots of 1/2 and 2. */
PRESK_INLINE float presk_logf(float x) {
    const uint32_t root_half = 0x3F3504F3u;
    int subnormal = x < 0x1p-126f;
    uint32_t offset = presk_bits_of_float(presk_choosef(subnormal, x * 0x1p23f, x)) - root_half;
    float n = (float)((int32_t)offset >> 23) - presk_choosef(subnormal, 23.0f, 0.0f);
    float f = presk_float_of_bits((offset & 0x007FFFFFu) + root_half) - 1.0f;
    float tail = __builtin_fmaf(f * f, presk_fit_logf(f), n * PRESK_LN2F_LOW);
    float y = __builtin_fmaf(n, PRESK_LN2F_HIGH, f + tail);
    y = presk_choosef(x < __builtin_inff(), y, x);
    y = presk_choosef(x == 0.0f, -__builtin_inff(), y);
    return presk_choosef(x < 0.0f, __builtin_nanf(""), y);
}

/* A polynomial near 0, which also passes a NaN on, and 1 - 2/(exp 2a + 1) beyond. There the error
   of the exponential is damped, so it needs neither a second part of ln 2 nor two factors. */
PRESK_INLINE float presk_tanhf(float x) {
    float a = __builtin_fabsf(x), z = x * x;
    float near = __builtin_fmaf(a * z, presk_fit_tanhf_near(z), a);

    float limited = presk_at_mostf(a, 10.0f);
    float shifted = __builtin_fmaf(limited, 2 * PRESK_LOG2EF, PRESK_ROUNDF + 127);
    float f = __builtin_fmaf(limited, 2 * PRESK_LOG2EF, (PRESK_ROUNDF + 127) - shifted);
    float p = __builtin_fmaf(presk_fit_tanhf_far(f), f, 1.0f);
    float power = presk_float_of_bits(presk_bits_of_float(shifted) << 23);
    float far = 1.0f - 2.0f / __builtin_fmaf(p, power, 1.0f);

    return __builtin_copysignf(presk_choosef(a > 0.75f, far, near), x);
}

PRESK_INLINE float presk_erff(float x) {
    float a = __builtin_fabsf(x);
    float near = __builtin_fmaf(a, presk_fit_erff_near(x * x), a);
    float far = 1.0f - presk_expf_in_range(presk_fit_erff_far(presk_at_mostf(a, 4.0f) - 1.0f));
    return __builtin_copysignf(presk_choosef(a > 1.0f, far, near), x);
}

/* The entry for the size of `a` in a table of 1/pi. gcc would not vectorise an indexed load. */
PRESK_INLINE double presk_inverse_pi_for(double a, const double table[5]) {
    double entry = presk_choose(a < 0x1p43, table[0], table[1]);
    entry = presk_choose(a < 0x1p64, entry, table[2]);
    entry = presk_choose(a < 0x1p85, entry, table[3]);
    return presk_choose(a < 0x1p106, entry, table[4]);
}

/* sin(a + pi phase) for a >= 0, in double. With a/pi + phase = n + r, it is (-1)^n sin(pi r).
   The tables drop the digits of 1/pi that only add whole turns at the exponent of a. The product
   is then below 2^46 and known to 2^-60, while no float comes within 2^-32 of a zero. */
PRESK_INLINE float presk_sinf_with_phase(double a, double phase) {
    double high = presk_inverse_pi_for(a, presk_inverse_pi_high);
    double low = presk_inverse_pi_for(a, presk_inverse_pi_low);
    double shifted = __builtin_fma(a, high, phase) + 0x1.8p52;
    double r = __builtin_fma(a, low, __builtin_fma(a, high, phase - (shifted - 0x1.8p52)));
    uint64_t sign = presk_bits_of_double(shifted) << 63;
    return (float)presk_double_of_bits(presk_bits_of_double(r * presk_fit_sinf(r * r)) ^ sign);
}

PRESK_INLINE float presk_sinf(float x) {
    uint32_t sign = presk_bits_of_float(x) & 0x80000000u;
    float y = presk_sinf_with_phase(__builtin_fabsf(x), 0.0);
    return presk_float_of_bits(presk_bits_of_float(y) ^ sign);
}

PRESK_INLINE float presk_cosf(float x) { return presk_sinf_with_phase(__builtin_fabsf(x), 0.5); }

#endif
