/* Weights as integers with a float scale for each channel. */
#include <math.h>

enum { SIDE_BY_SIDE = 256, DEQUANTIZED_AT_ONCE = 1 << 15 };

static int64_t runs_of(const presk_channels *c) { return (c->k + c->group - 1) / c->group; }

static inline int integer_at(const void *q, int bits, int64_t element) {
    if (bits == 8) return ((const int8_t *)q)[element];
    return ((((const uint8_t *)q)[element >> 1] >> 4 * (element & 1) & 15) ^ 8) - 8;
}

static inline void put_integer(void *q, int bits, int64_t element, int integer) {
    if (bits == 8) ((int8_t *)q)[element] = (int8_t)integer;
    else ((uint8_t *)q)[element >> 1] |= (uint8_t)((integer & 15) << 4 * (element & 1));
}

#include "scaled.c"

static float scale_of(double peak, int limit, presk_scheme scheme) {
    if (scheme == PRESK_ABSMAX || peak == 0) return (float)(peak / limit);
    /* With peak = f 2^e and limit = g 2^d, the least power is 2^(e - d), or twice that if f > g. */
    int e, d, is_above = frexp(peak, &e) > frexp(limit, &d);
    return (float)ldexp(1, e - d + is_above < -149 ? -149 : e - d + is_above);
}

/* `width` neighbouring channels of `length` elements, which start at the element `first`. */
static int quantize_run(void *q, float *s, const double *w, const presk_channels *c, int64_t first,
                        int64_t length, int64_t width) {
    int limit = (1 << (c->bits - 1)) - 1;
    double peaks[SIDE_BY_SIDE];
    for (int64_t j = 0; j < width; j++) peaks[j] = 0;
    for (int64_t i = 0; i < length; i++) {
        for (int64_t j = 0; j < width; j++) {
            double size = fabs(w[first + i * c->inner + j]);
            if (size > peaks[j] || size != size) peaks[j] = size;
        }
    }
    for (int64_t j = 0; j < width; j++) {
        if (!isfinite(peaks[j]) || !isfinite((s[j] = scale_of(peaks[j], limit, c->scheme)) * (float)limit))
            return presk_fail(7001, "a weight of size %g cannot be stored as int%d", peaks[j], c->bits);
    }
    for (int64_t i = 0; i < length; i++) {
        for (int64_t j = 0, e = first + i * c->inner; j < width; j++, e++) {
            double nearest = s[j] == 0 ? 0 : rint(w[e] / (double)s[j]);
            int integer = nearest > limit ? limit : nearest < -limit ? -limit : (int)nearest;
            put_integer(q, c->bits, e, integer);
        }
    }
    return 0;
}

int presk_quantize_groups(void *q, float *s, const double *w, const presk_channels *c) {
    if ((c->bits != 8 && c->bits != 4) || c->group < 1)
        return presk_fail(7001, "integer weights have 8 or 4 bits, in groups of at least 1");
    if (c->bits == 4) memset(q, 0, (size_t)(c->outer * c->k * c->inner + 1) / 2);
    uint64_t mode = presk_enter_float_mode();
    int failed = c->element ? quantize_scaled(q, s, w, c) : 0;
    for (int64_t run = 0, runs = runs_of(c); !c->element && !failed && run < c->outer * runs; run++) {
        int64_t k = run % runs * c->group, length = c->k - k < c->group ? c->k - k : c->group;
        for (int64_t j = 0; !failed && j < c->inner; j += SIDE_BY_SIDE)
            failed = quantize_run(q, s + run * c->inner + j, w, c, (run / runs * c->k + k) * c->inner + j,
                                  length, c->inner - j < SIDE_BY_SIDE ? c->inner - j : SIDE_BY_SIDE);
    }
    presk_leave_float_mode(mode);
    return failed;
}

int presk_quantize(void *q, float *s, const double *w, int64_t outer, int64_t k, int64_t inner,
                   int bits, presk_scheme scheme) {
    return presk_quantize_groups(q, s, w, &(presk_channels){outer, k, inner, k ? k : 1, bits, scheme, 0, 0});
}

typedef struct {
    float *out;
    const void *q;
    const float *s;
    const presk_channels *channels;
    int64_t first, count;
} dequantizing;

/* With `step` 0 the elements share a scale. Callers pass constants, so that each loop vectorises. */
PRESK_INLINE void scale_integers(float *restrict out, const void *q, int bits, int64_t first,
                                 const float *s, int step, int64_t n) {
    int64_t i = 0;
    if (bits == 4 && first % 2 == 0) {
        for (const uint8_t *pair = (const uint8_t *)q + first / 2; i + 1 < n; i += 2, pair++) {
            out[i] = (float)integer_at(pair, 4, 0) * s[i * step];
            out[i + 1] = (float)integer_at(pair, 4, 1) * s[(i + 1) * step];
        }
    }
    for (; i < n; i++) out[i] = (float)integer_at(q, bits, first + i) * s[i * step];
}

static void dequantize_task(void *context, int64_t task, int64_t worker) {
    const dequantizing *job = context;
    const presk_channels *c = job->channels;
    int64_t done = task * DEQUANTIZED_AT_ONCE, end = done + DEQUANTIZED_AT_ONCE, runs = runs_of(c);
    (void)worker;
    if (end > job->count) end = job->count;
    for (int64_t n; done < end; done += n) {
        int64_t e = job->first + done, row = e / c->inner, k = row % c->k, j = e % c->inner;
        const float *s = job->s + (row / c->k * runs + k / c->group) * c->inner + j;
        n = c->inner > 1 ? c->inner - j : c->group - k % c->group;
        if (c->inner == 1 && n > c->k - k) n = c->k - k;
        if (n > end - done) n = end - done;
        float *out = job->out + done;
        if (c->element) {
            int fraction_bits = presk_rounding_of(c->element).fraction_bits;
            for (int64_t i = 0; i < n; i++)
                out[i] = presk_uncoded(integer_at(job->q, c->bits, e + i), fraction_bits) * s[c->inner > 1 ? i : 0];
        } else if (c->bits == 8 && c->inner > 1) scale_integers(out, job->q, 8, e, s, 1, n);
        else if (c->bits == 8) scale_integers(out, job->q, 8, e, s, 0, n);
        else if (c->inner > 1) scale_integers(out, job->q, 4, e, s, 1, n);
        else scale_integers(out, job->q, 4, e, s, 0, n);
    }
}

void presk_dequantize(presk_team *team, float *out, const void *q, const float *s,
                      const presk_channels *channels, int64_t first, int64_t count) {
    dequantizing job = {out, q, s, channels, first, count};
    uint64_t mode = presk_enter_float_mode();
    presk_parallel_for(team, (count + DEQUANTIZED_AT_ONCE - 1) / DEQUANTIZED_AT_ONCE, dequantize_task, &job);
    presk_leave_float_mode(mode);
}
