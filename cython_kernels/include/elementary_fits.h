/* Written by tools/fit_elementary.py. Each polynomial is a weighted minimax fit to
   values from mpmath, by Lawson's iteration, with one coefficient rounded at a time. */
#ifndef PRESK_ELEMENTARY_FITS_H
#define PRESK_ELEMENTARY_FITS_H

#include "elementary_bits.h"

/* exp r = 1 + r P(r). On [-0.3466, 0.3466] the weighted error is 6.3e-08. */
PRESK_INLINE float presk_fit_expf(float x) {
    float p = 0x1.0ebe9ap-7f;
    p = __builtin_fmaf(p, x, 0x1.573b84p-5f);
    p = __builtin_fmaf(p, x, 0x1.555d3ep-3f);
    p = __builtin_fmaf(p, x, 0x1.fffdc2p-2f);
    p = __builtin_fmaf(p, x, 0x1.ffffeep-1f);
    return p;
}

/* exp r = 1 + r P(r). On [-0.3466, 0.3466] the weighted error is 3.7e-18. */
PRESK_INLINE double presk_fit_exp(double x) {
    double p = 0x1.ad9d8de9bd8d6p-26;
    p = __builtin_fma(p, x, 0x1.28ad5a5e9bcd8p-22);
    p = __builtin_fma(p, x, 0x1.71df0dec35dedp-19);
    p = __builtin_fma(p, x, 0x1.a0199a12e9e6p-16);
    p = __builtin_fma(p, x, 0x1.a01a01379dccdp-13);
    p = __builtin_fma(p, x, 0x1.6c16c18436952p-10);
    p = __builtin_fma(p, x, 0x1.111111112480ep-7);
    p = __builtin_fma(p, x, 0x1.55555555507a9p-5);
    p = __builtin_fma(p, x, 0x1.555555555550cp-3);
    p = __builtin_fma(p, x, 0x1.000000000000ap-1);
    p = __builtin_fma(p, x, 0x1p+0);
    return p;
}

/* 2^f = 1 + f P(f). On [-0.5, 0.5] the weighted error is 9.3e-08. */
PRESK_INLINE float presk_fit_tanhf_far(float x) {
    float p = 0x1.5bd97cp-10f;
    p = __builtin_fmaf(p, x, 0x1.3ce8b2p-7f);
    p = __builtin_fmaf(p, x, 0x1.c6b6dap-5f);
    p = __builtin_fmaf(p, x, 0x1.ebf9c2p-3f);
    p = __builtin_fmaf(p, x, 0x1.62e42ap-1f);
    return p;
}

/* tanh x = x + x^3 P(x^2). On [0, 0.5625] the weighted error is 3.3e-08. */
PRESK_INLINE float presk_fit_tanhf_near(float x) {
    float p = -0x1.389a98p-8f;
    p = __builtin_fmaf(p, x, 0x1.4233a2p-6f);
    p = __builtin_fmaf(p, x, -0x1.b5605p-5f);
    p = __builtin_fmaf(p, x, 0x1.10ed66p-3f);
    p = __builtin_fmaf(p, x, -0x1.5554a4p-2f);
    return p;
}

/* tanh x = x + x^3 P(x^2). On [0, 0.5625] the weighted error is 2.9e-17. */
PRESK_INLINE double presk_fit_tanh_near(double x) {
    double p = 0x1.115e22a88231bp-18;
    p = __builtin_fma(p, x, -0x1.a167e45111031p-16);
    p = __builtin_fma(p, x, 0x1.658bb04efe54fp-14);
    p = __builtin_fma(p, x, -0x1.e7ef08248ed19p-13);
    p = __builtin_fma(p, x, 0x1.340a5e0b8275cp-11);
    p = __builtin_fma(p, x, -0x1.7d76a85329514p-10);
    p = __builtin_fma(p, x, 0x1.d6cfae9493cdap-9);
    p = __builtin_fma(p, x, -0x1.226e14882fb17p-7);
    p = __builtin_fma(p, x, 0x1.664f4734f9d7ap-6);
    p = __builtin_fma(p, x, -0x1.ba1ba1b24fdf1p-5);
    p = __builtin_fma(p, x, 0x1.1111111105578p-3);
    p = __builtin_fma(p, x, -0x1.555555555549p-2);
    return p;
}

/* log(1 + f) = f + f^2 P(f). On [-0.2929, 0.4143] the weighted error is 3.0e-08. */
PRESK_INLINE float presk_fit_logf(float x) {
    float p = 0x1.65e20ap-4f;
    p = __builtin_fmaf(p, x, -0x1.250a66p-3f);
    p = __builtin_fmaf(p, x, 0x1.318132p-3f);
    p = __builtin_fmaf(p, x, -0x1.535b9cp-3f);
    p = __builtin_fmaf(p, x, 0x1.98d31cp-3f);
    p = __builtin_fmaf(p, x, -0x1.0004aap-2f);
    p = __builtin_fmaf(p, x, 0x1.5556f2p-2f);
    p = __builtin_fmaf(p, x, -0x1.fffffap-2f);
    return p;
}

/* log(1 + f) = f + f^2 P(f). On [-0.2929, 0.4143] the weighted error is 8.1e-18. */
PRESK_INLINE double presk_fit_log(double x) {
    double p = 0x1.ac776a35ef80bp-6;
    p = __builtin_fma(p, x, -0x1.eba4ec9c7a3bep-5);
    p = __builtin_fma(p, x, 0x1.0b59429ebbc38p-4);
    p = __builtin_fma(p, x, -0x1.d137612b2c7b6p-5);
    p = __builtin_fma(p, x, 0x1.cfabee508b89bp-5);
    p = __builtin_fma(p, x, -0x1.fb735f5a9291p-5);
    p = __builtin_fma(p, x, 0x1.11d95278285ccp-4);
    p = __builtin_fma(p, x, -0x1.24dc1d4e128cbp-4);
    p = __builtin_fma(p, x, 0x1.3b0aa9b615b4bp-4);
    p = __builtin_fma(p, x, -0x1.555075ecc3e73p-4);
    p = __builtin_fma(p, x, 0x1.745d4702d7bf4p-4);
    p = __builtin_fma(p, x, -0x1.9999c9071ea95p-4);
    p = __builtin_fma(p, x, 0x1.c71c71c6f4d55p-4);
    p = __builtin_fma(p, x, -0x1.fffffef66dc73p-4);
    p = __builtin_fma(p, x, 0x1.2492492273c23p-3);
    p = __builtin_fma(p, x, -0x1.55555556e32a4p-3);
    p = __builtin_fma(p, x, 0x1.99999999a1031p-3);
    p = __builtin_fma(p, x, -0x1.fffffffffdecdp-3);
    p = __builtin_fma(p, x, 0x1.555555555552p-2);
    p = __builtin_fma(p, x, -0x1.0000000000003p-1);
    return p;
}

/* erf x = x + x P(x^2). On [0, 1] the weighted error is 1.3e-09. */
PRESK_INLINE float presk_fit_erff_near(float x) {
    float p = 0x1.4c344ep-14f;
    p = __builtin_fmaf(p, x, -0x1.a50b0ep-11f);
    p = __builtin_fmaf(p, x, 0x1.542e1p-8f);
    p = __builtin_fmaf(p, x, -0x1.b7fe9p-6f);
    p = __builtin_fmaf(p, x, 0x1.ce2d5p-4f);
    p = __builtin_fmaf(p, x, -0x1.81274p-2f);
    p = __builtin_fmaf(p, x, 0x1.06eba8p-3f);
    return p;
}

/* erfc(1 + u) = exp P(u). On [0, 3] the weighted error is 7.9e-09. */
PRESK_INLINE float presk_fit_erff_far(float x) {
    float p = 0x1.d5c2ap-14f;
    p = __builtin_fmaf(p, x, -0x1.952078p-10f);
    p = __builtin_fmaf(p, x, 0x1.37e50cp-7f);
    p = __builtin_fmaf(p, x, -0x1.523fdcp-5f);
    p = __builtin_fmaf(p, x, -0x1.afb3aap-1f);
    p = __builtin_fmaf(p, x, -0x1.51c98ap+1f);
    p = __builtin_fmaf(p, x, -0x1.d97fcp+0f);
    return p;
}

/* erf x = x + x P(x^2). On [0, 1] the weighted error is 1.5e-17. */
PRESK_INLINE double presk_fit_erf_near(double x) {
    double p = -0x1.9f032d3030ef8p-31;
    p = __builtin_fma(p, x, 0x1.d2daad90891cdp-27);
    p = __builtin_fma(p, x, -0x1.5b69bfadbecbap-23);
    p = __builtin_fma(p, x, 0x1.b96628d0289e6p-20);
    p = __builtin_fma(p, x, -0x1.f4c7b5d8a5b84p-17);
    p = __builtin_fma(p, x, 0x1.f9a28fbe76b72p-14);
    p = __builtin_fma(p, x, -0x1.c02dae77275efp-11);
    p = __builtin_fma(p, x, 0x1.565bcced7c653p-8);
    p = __builtin_fma(p, x, -0x1.b82ce311a1597p-6);
    p = __builtin_fma(p, x, 0x1.ce2f21a03f75dp-4);
    p = __builtin_fma(p, x, -0x1.812746b03799cp-2);
    p = __builtin_fma(p, x, 0x1.06eba8214db68p-3);
    return p;
}

/* erfc(1 + u) = exp P(u). On [0, 5] the weighted error is 3.3e-17. */
PRESK_INLINE double presk_fit_erf_far(double x) {
    double p = 0x1.1bb79aead91a4p-36;
    p = __builtin_fma(p, x, -0x1.75119e574b422p-32);
    p = __builtin_fma(p, x, 0x1.9d9141acae371p-29);
    p = __builtin_fma(p, x, -0x1.bc21cb5fee35fp-27);
    p = __builtin_fma(p, x, 0x1.56ba6f8f93f1p-28);
    p = __builtin_fma(p, x, 0x1.45d7e6097892fp-22);
    p = __builtin_fma(p, x, -0x1.3016970f675acp-19);
    p = __builtin_fma(p, x, 0x1.48f6828a7afe4p-17);
    p = __builtin_fma(p, x, -0x1.c9ed0beff7dffp-16);
    p = __builtin_fma(p, x, 0x1.ba0269927a01p-16);
    p = __builtin_fma(p, x, 0x1.f1a6a1227bd8bp-13);
    p = __builtin_fma(p, x, -0x1.033f33fb45605p-9);
    p = __builtin_fma(p, x, 0x1.48c9d1fe020a8p-7);
    p = __builtin_fma(p, x, -0x1.5477f090b585fp-5);
    p = __builtin_fma(p, x, -0x1.afabc11a31de9p-1);
    p = __builtin_fma(p, x, -0x1.51c9b0006c199p+1);
    p = __builtin_fma(p, x, -0x1.d97fbf27aa2a2p+0);
    return p;
}

/* sin(pi r) = r P(r^2), to the accuracy of a float. On [0, 0.2581] the weighted error is 6.3e-09. */
PRESK_INLINE double presk_fit_sinf(double x) {
    double p = 0x1.3d14a302251acp-4;
    p = __builtin_fma(p, x, -0x1.3243e1c9e2a8p-1);
    p = __builtin_fma(p, x, 0x1.46685e5c925c9p+1);
    p = __builtin_fma(p, x, -0x1.4abbbf95a50b3p+2);
    p = __builtin_fma(p, x, 0x1.921fb519f4b4p+1);
    return p;
}

/* sin x = x + x^3 P(x^2). On [0, 0.617] the weighted error is 3.7e-18. */
PRESK_INLINE double presk_fit_sin(double x) {
    double p = 0x1.5d8b55b1af51p-33;
    p = __builtin_fma(p, x, -0x1.ae5e4b842fa94p-26);
    p = __builtin_fma(p, x, 0x1.71de35552b90ap-19);
    p = __builtin_fma(p, x, -0x1.a01a019be9219p-13);
    p = __builtin_fma(p, x, 0x1.111111110f73p-7);
    p = __builtin_fma(p, x, -0x1.5555555555548p-3);
    return p;
}

/* cos x = 1 + x^2 P(x^2). On [0, 0.617] the weighted error is 4.8e-20. */
PRESK_INLINE double presk_fit_cos(double x) {
    double p = -0x1.8fb10a2516835p-37;
    p = __builtin_fma(p, x, 0x1.1ee9f110a59fap-29);
    p = __builtin_fma(p, x, -0x1.27e4f812654bdp-22);
    p = __builtin_fma(p, x, 0x1.a01a019cbf0d5p-16);
    p = __builtin_fma(p, x, -0x1.6c16c16c1521dp-10);
    p = __builtin_fma(p, x, 0x1.555555555554cp-5);
    p = __builtin_fma(p, x, -0x1p-1);
    return p;
}

/* 1/pi, then less the digits that give whole turns from 2^43, 2^64, 2^85 and 2^106 up. */
static const double presk_inverse_pi_high[5] = {
    0x1.45f306dc9c883p-2, 0x1.b727220a94fe1p-24, 0x1.1054a7f09d5f4p-43,
    0x1.3f84eafa3ea6ap-62, 0x1.5f47d4d377037p-83,
};

/* What rounding took from each of those entries. */
static const double presk_inverse_pi_low[5] = {
    -0x1.6b01ec5417056p-56, 0x1.d5f47d4d37703p-79, 0x1.f534ddc0db629p-97,
    -0x1.11f924eb53362p-116, -0x1.3ad4cd8778df8p-138,
};

/* The binary digits of 2/pi, with the point after the first word. */
static const uint64_t presk_two_over_pi[20] = {
    0x0000000000000000u, 0xa2f9836e4e441529u, 0xfc2757d1f534ddc0u,
    0xdb6295993c439041u, 0xfe5163abdebbc561u, 0xb7246e3a424dd2e0u,
    0x06492eea09d1921cu, 0xfe1deb1cb129a73eu, 0xe88235f52ebb4484u,
    0xe99c7026b45f7e41u, 0x3991d639835339f4u, 0x9c845f8bbdf9283bu,
    0x1ff897ffde05980fu, 0xef2f118b5a0a6d1fu, 0x6d367ecf27cb09b7u,
    0x4f463f669e5fea2du, 0x7527bac7ebe5f17bu, 0x3d0739f78a5292eau,
    0x6bfb5fb11f8d5d08u, 0x56033046fc7b6babu,
};

#endif
