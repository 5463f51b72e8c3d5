/* f32 products whose right operand is weights at rest. A weight is always the f32 product of its
 * integer and its scale, so the bits are those of the dense product. Included by panels.h. */

typedef int32_t signed_words __attribute__((vector_size(VECTOR_BYTES), aligned(4)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES), aligned(4)));
enum { PANEL_VECTORS = PRESK_PANEL / W, PREFETCH_WORDS = 768 };

/* Calls f(dtype, bits, is_coded, ...) with constants for the weights' type. */
#define FOR_WEIGHTS(w, f, ...)                                                                    \
    do {                                                                                          \
        if ((w)->dtype != PRESK_I64) PRESK_SPECIALIZE((w)->dtype, PRESK_F32, WITH_BITS, f, __VA_ARGS__); \
        else if ((w)->fraction_bits && (w)->bits == 8) f(PRESK_I64, 8, 1, __VA_ARGS__);           \
        else if ((w)->fraction_bits) f(PRESK_I64, 4, 1, __VA_ARGS__);                             \
        else if ((w)->bits == 8) f(PRESK_I64, 8, 0, __VA_ARGS__);                                 \
        else f(PRESK_I64, 4, 0, __VA_ARGS__);                                                     \
    } while (0)
#define WITH_BITS(dtype, f, ...) f(dtype, 8 * presk_width_of(dtype), 0, __VA_ARGS__)

/* The elements that the top bits of these words hold. The processor widens an f16. An f8e5m2 is the
 * upper half of one, and an f8e4m3 has the bits of one that is 256 times smaller, but for its NaN. */
PRESK_INLINE vector_f32 widened_tops(presk_dtype dtype, words top) {
    if (dtype == PRESK_F32) return (vector_f32)top;
    if (dtype == PRESK_BF16) return (vector_f32)(top & 0xFFFF0000u);
    vector_f32 reals;
#if defined(PRESK_AVX512) || defined(PRESK_AVX2)
    if (dtype == PRESK_F16 || dtype == PRESK_F8E5M2 || dtype == PRESK_F8E4M3) {
        words halves = dtype == PRESK_F8E5M2 ? top >> 16 & 0xFF00 : top >> 16;
        if (dtype == PRESK_F8E4M3) {
            halves = (words)((signed_words)top >> 17) & 0xBF80;
            halves |= (halves + 0x80) & 0x4000;
        }
#ifdef PRESK_AVX512
        reals = (vector_f32)_mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves));
#else
        /* F16C came before AVX2, but a compiler would have to be told of it. */
        __m128i packed = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)halves), _mm256_extracti128_si256((__m256i)halves, 1));
        __asm__("vcvtph2ps %1, %0" : "=x"(reals) : "x"(packed));
#endif
        return dtype == PRESK_F8E4M3 ? reals * 256.0f : reals;
    }
#endif
    float lanes[W];
    for (int j = 0; j < W; j++) lanes[j] = presk_widened(dtype, top[j] >> (32 - 8 * presk_width_of(dtype)));
    memcpy(&reals, lanes, sizeof reals);
    return reals;
}

/* A vector of neighbouring elements of a narrow type. */
PRESK_INLINE vector_f32 widened_run(presk_dtype dtype, const char *from) {
    const int is_byte = presk_width_of(dtype) == 1;
#if defined(PRESK_AVX512)
    words low = (words)(is_byte ? _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from))
                                : _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from)));
#elif defined(PRESK_AVX2)
    words low = (words)(is_byte ? _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from))
                                : _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from)));
#else
    words low = {0};
    for (int j = 0; j < W; j++) low[j] = is_byte ? ((const uint8_t *)from)[j] : ((const uint16_t *)from)[j];
#endif
    return widened_tops(dtype, low << (is_byte ? 24 : 16));
}

/* presk_uncoded, in each lane. */
PRESK_INLINE vector_f32 uncoded(signed_words codes, int fraction_bits) {
    signed_words is_negative = codes >> 31, rank = (codes ^ is_negative) - is_negative;
    signed_words is_subnormal = rank < (1 << fraction_bits);
    signed_words normal = (rank << (23 - fraction_bits)) + ((126 + fraction_bits) << 23);
    signed_words plain = (signed_words)__builtin_convertvector(codes, vector_f32);
    return (vector_f32)((plain & (is_subnormal | INT32_MIN)) | (normal & ~is_subnormal));
}

PRESK_INLINE vector_f32 weights_of(presk_dtype dtype, const uint32_t *row, const uint32_t *scales, int bits, int slot,
                                   int is_coded, int fraction_bits) {
    words top = *(const words *)row << (32 - bits * (slot + 1));
    if (dtype != PRESK_I64) return widened_tops(dtype, top);
    signed_words integers = (signed_words)top >> (32 - bits);
    if (is_coded) return uncoded(integers, fraction_bits) * *(const vector_f32 *)scales;
    return __builtin_convertvector(integers, vector_f32) * *(const vector_f32 *)scales;
}

/* One row of a against `depth` rows of one panel, which start a word, `inside` rows into a group. */
PRESK_INLINE void panel_product_of(presk_dtype dtype, int bits, int is_coded, const presk_weights *w,
                                   const uint32_t *group, int64_t inside, int64_t depth, const float *a, float *c) {
    vector_f32 sums[PANEL_VECTORS];
    const int slots = 32 / bits, fraction_bits = w->fraction_bits;
    EACH(v, PANEL_VECTORS) sums[v] = ((vector_f32 *)c)[v];
    for (int64_t left = depth; left > 0; left -= w->group - inside, group += w->group_words, inside = 0) {
        const uint32_t *row = group + ((uint64_t)inside / slots + (dtype == PRESK_I64)) * PRESK_PANEL;
        int64_t count = least(left, w->group - inside);
        for (; count >= slots; count -= slots, a += slots, row += PRESK_PANEL) {
            EACH(line, 2) __builtin_prefetch(row + PREFETCH_WORDS + 16 * line);
            EACH(slot, slots) EACH(v, PANEL_VECTORS) {
                vector_f32 b = weights_of(dtype, row + v * W, group + v * W, bits, slot, is_coded, fraction_bits);
                sums[v] = FMA_F32(a[slot] - (vector_f32){0}, b, sums[v]);
            }
        }
        for (int slot = 0; slot < count; slot++, a++) EACH(v, PANEL_VECTORS) {
            vector_f32 b = weights_of(dtype, row + v * W, group + v * W, bits, slot, is_coded, fraction_bits);
            sums[v] = FMA_F32(*a - (vector_f32){0}, b, sums[v]);
        }
    }
    EACH(v, PANEL_VECTORS) ((vector_f32 *)c)[v] = sums[v];
}

static void panel_product(const presk_weights *w, const uint32_t *group, int64_t inside, int64_t depth,
                          const float *a, float *c) {
    FOR_WEIGHTS(w, panel_product_of, w, group, inside, depth, a, c);
}

/* A product of so few rows that it is bound by reading the weights. It starts at a panel's edge.
 * Returns 0, with nothing done, if they are compressed or its depth starts inside a word. */
static int resting_rows(const product *p, float *a) {
    const presk_weights *w = p->b.weights;
    if (w->dtype == PRESK_COMPRESSED) return 0;
    presk_place first = presk_weight_place(w, (intptr_t)p->b.start);
    const uint32_t *panel = first.words + first.k / w->group * w->group_words;
    int64_t inside = first.k % w->group;
    if (inside % (32 / w->bits)) return 0;
    for (int64_t i = 0; i < p->rows; i++)
        for (int64_t k = 0; k < p->depth; k++) a[i * p->depth + k] = element_f32(p->a.dtype, p->a, i, k);
    for (int64_t j = 0; j < p->columns; j += PRESK_PANEL, panel += w->panel_words) {
        for (int64_t i = 0; i < p->rows; i++) {
            float sums[PRESK_PANEL] = {0}, *c = (float *)p->c + i * p->c_row + j * p->c_column;
            panel_product(w, panel, inside, p->depth, a + i * p->depth, sums);
            for (int64_t k = 0; k < least(PRESK_PANEL, p->columns - j); k++) c[k * p->c_column] = sums[k];
        }
    }
    return 1;
}

PRESK_INLINE void pack_resting_of(presk_dtype dtype, int bits, int is_coded, float *to, int64_t length, factor x,
                                  int64_t lines, int64_t depth) {
    const presk_weights *w = x.weights;
    const int fraction_bits = w->fraction_bits, slots = 32 / bits;
    for (int64_t j = 0; j < lines; j += NR) {
        float *panel = to + j * length;
        const int vectors = (int)least(NV, parts_of(lines - j, W));
        presk_place at = presk_weight_place(w, (intptr_t)moved(x, j, 0).start);
        int64_t apart[NV];
        for (int v = 0; v < vectors; v++) apart[v] = presk_weight_place(w, (intptr_t)moved(x, j + v * W, 0).start).words - at.words;
        for (int v = vectors; v < NV; v++)
            for (int64_t k = 0; k < depth; k++) *(vector_f32 *)(panel + k * NR + v * W) = (vector_f32){0};
        const uint32_t *group = at.words + at.k / w->group * w->group_words;
        for (int64_t k = 0, inside = at.k % w->group; k < depth; group += w->group_words, inside = 0) {
            for (int64_t end = least(depth, k + w->group - inside), done; k < end; k += done, inside += done) {
                const uint32_t *row = group + ((uint64_t)inside / slots + (dtype == PRESK_I64)) * PRESK_PANEL;
                const int first = (uint64_t)inside % slots;
                done = first || k + slots > end ? 1 : slots;
                _Pragma("GCC unroll 1") for (int v = 0; v < vectors; v++) {
                    vector_f32 *into = (vector_f32 *)(panel + k * NR) + v;
                    const uint32_t *own = row + apart[v], *scales = group + apart[v];
                    if (done == 1) *into = weights_of(dtype, own, scales, bits, first, is_coded, fraction_bits);
                    else EACH(slot, slots) into[slot * NV] = weights_of(dtype, own, scales, bits, slot, is_coded, fraction_bits);
                }
            }
        }
    }
}

static void pack_resting(float *to, int64_t length, factor x, int64_t lines, int64_t depth) {
    if (x.weights->dtype != PRESK_COMPRESSED) FOR_WEIGHTS(x.weights, pack_resting_of, to, length, x, lines, depth);
    else for (int64_t j = 0; j < lines; j += NR)
        presk_compressed_routines_for(VECTOR_BYTES)->expand(x.weights, (intptr_t)moved(x, j, 0).start, NR, depth, to + j * length, NR);
}

static void call_dots_f32(const presk_call *call) { presk_compressed_routines_for(VECTOR_BYTES)->dots(call); }
