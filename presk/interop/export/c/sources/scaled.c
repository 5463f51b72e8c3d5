/* Weights in a floating scaled format, by the formulas of presk/types/scaled.py. */

/* The rounding to f8e4m3 that saturates. */
enum { BLOCK_SCALES = 3 | 4 << 5 | 1 << 9 | 1 << 11 };

static float at_least(float x, float least) { return x < least ? least : x; }

/* The rank of so many of the least positive number, with its sign. presk_uncoded undoes it. */
static int code_of(float multiple, int fraction_bits) {
    int exponent;
    frexpf(multiple, &exponent);
    int doublings = exponent - 1 > fraction_bits ? exponent - 1 - fraction_bits : 0;
    int rank = (int)ldexpf(fabsf(multiple), -doublings) + (doublings << fraction_bits);
    return multiple < 0 ? -rank : rank;
}

static float largest_of(const double *w, int64_t count, int64_t step) {
    float peak = 0;
    for (int64_t i = 0; i < count; i++) {
        float size = fabsf((float)w[i * step]);
        if (size > peak || size != size) peak = size;
    }
    return peak;
}

/* One run of `length` elements from the element `first`, in a tensor whose largest is `top`. */
static void scale_run(void *q, float *s, const double *w, const presk_channels *c, int64_t first,
                      int64_t length, float top) {
    const presk_rounding to = presk_rounding_of(c->element), e4m3 = presk_rounding_of(BLOCK_SCALES);
    const float largest = (float)to.largest, least = 0x1p-100f;
    const float smallest = ldexpf(1, to.least_exponent - to.fraction_bits);
    float peak = c->scheme == PRESK_BY_TENSOR ? top : largest_of(w + first, length, c->inner);
    float scale = at_least(peak / largest, least), outer = 1;
    if (c->scheme == PRESK_BY_MX) {
        int exponent;
        frexpf(peak, &exponent);
        scale = at_least(peak == 0 ? 0 : ldexpf(0.5f, exponent - to.greatest_exponent), 0x1p-127f);
    } else if (c->scheme == PRESK_BY_NV) {
        outer = at_least(top / ((float)e4m3.largest * largest), least);
        scale = at_least(peak / largest / outer, ldexpf(1, e4m3.least_exponent));
        scale = presk_nearestf(scale, BLOCK_SCALES);
    }
    *s = outer * scale * smallest;
    for (int64_t i = 0, e = first; i < length; i++, e += c->inner) {
        float x = c->scheme == PRESK_BY_NV ? (float)w[e] * (1 / outer / scale) : (float)w[e] / scale;
        put_integer(q, c->bits, e, code_of(presk_nearestf(x, (float)c->element) / smallest, to.fraction_bits));
    }
}

static int quantize_scaled(void *q, float *s, const double *w, const presk_channels *c) {
    const int64_t rows = c->tensors ? c->outer / c->tensors : 0, runs = runs_of(c), line = c->k * c->inner;
    float top = 0;
    for (int64_t row = 0; row < c->outer; row++) {
        if (row % rows == 0) top = largest_of(w + row * line, rows * line, 1);
        if (!isfinite(top)) return presk_fail(7001, "a weight of size %g has no scale", top);
        for (int64_t k = 0; k < c->k; k += c->group)
            for (int64_t j = 0; j < c->inner; j++)
                scale_run(q, s + (row * runs + k / c->group) * c->inner + j, w, c, row * line + k * c->inner + j,
                          c->k - k < c->group ? c->k - k : c->group, top);
    }
    return 0;
}
