/* Products of two bf16 operands on AVX-512's `vdpbf16ps`, with the bits of the f32 chain.
 *
 * The instruction is two fused multiply-adds, of each word's upper halves and then of the lower
 * ones. So packing puts two steps of k in a word, the earlier above. It also takes subnormals for
 * zeros. None arises while every term and the first sum are multiples of 2^-126, and packing notes
 * the least exponents, which tell. Any other tile splits its words again. Included by product.h. */

/* A block of b is PAIRED_DEPTH words by PAIRED_COLUMNS. Fewer terms than the least are not paired. */
enum { PAIRED_DEPTH = 256, PAIRED_COLUMNS = 384, LEAST_PAIRED = 16 };
/* A bf16 of the biased exponent e is a multiple of 2^(e - 134), and an f32 one of 2^(e - 150). */
enum { LEAST_EXPONENTS = 2 * 134 - 126, LEAST_SUM = 150 - 126 };

STACKS(pair_stacks, PAIRS)
STACKS(split_stacks, SPLIT_PAIRS)

PRESK_INLINE uint64_t cycles_of(int terms) {
    raw one = _mm512_set1_ps(1), sums[MR * 2];
    uint64_t start = __builtin_ia32_rdtsc();
    EACH(i, MR * 2) {
        sums[i] = one;
        __asm__ volatile("" : "+v"(sums[i]));
    }
    for (int round = 0; round < 1024; round++) EACH(i, MR * 2) sums[i] = add_pair(terms, one, one, sums[i]);
    EACH(i, MR * 2) __asm__ volatile("" : : "v"(sums[i]));
    return __builtin_ia32_rdtsc() - start;
}

static int measure_pairs(void) {
    unsigned a = 7, b, c = 1, d;
    uint64_t paired = UINT64_MAX, split = UINT64_MAX;
    __asm__("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
    if (!(a >> 5 & 1)) return 0;
    for (int turn = 0; turn < 5; turn++) {
        uint64_t first = cycles_of(PAIRS), second = cycles_of(SPLIT_PAIRS);
        paired = first < paired ? first : paired, split = second < split ? second : split;
    }
    return 4 * paired < 3 * split;
}

/* Whether the processor has the instruction, and runs it faster than the two that it stands for.
 * The first answer holds, so that a pack and its products agree. */
static int pairs_pay(void) {
    static int known = -1;
    int unknown = -1;
    if (__atomic_load_n(&known, __ATOMIC_RELAXED) < 0)
        __atomic_compare_exchange_n(&known, &unknown, measure_pairs(), 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return __atomic_load_n(&known, __ATOMIC_RELAXED);
}

static int has_bf16(factor x) {
    if (!x.weights) return x.dtype == PRESK_BF16;
    return x.weights->dtype == PRESK_BF16 && presk_weight_place(x.weights, (intptr_t)x.start).k % 2 == 0;
}

/* Whether a pack makes pairs of panels of this length, and a product finds them. */
static int packs_pairs(const presk_call *call, int64_t length) {
    return call->flags >> PRESK_PAIRED_BIT & 1 && length >= LEAST_PAIRED && pairs_pay();
}

/* In each lane, the least magnitude but zero of all the halves so far, shifted to the top and less
 * one in its last place. That makes a power of two seem of the exponent below, which is safe. */
PRESK_INLINE __m512i least_with(__m512i so_far, raw pairs) {
    words x = (words)pairs;
    return _mm512_min_epu32(so_far, _mm512_min_epu32((__m512i)((x << 1) - (1u << 17)), (__m512i)((x << 17) - 1)));
}

PRESK_INLINE int least_exponent(__m512i so_far) { return (int)(_mm512_reduce_min_epu32(so_far) >> 24); }

PRESK_INLINE raw swapped(raw x) { return (raw)_mm512_rol_epi32((__m512i)x, 16); }

/* So many elements, an even number, each in the lower half of a word. */
PRESK_INLINE words halves_of(const char *from, int64_t count) {
    __m256i run = count == W ? _mm256_loadu_si256((const __m256i *)from)
                             : _mm512_castsi512_si256((__m512i)load_part(from, part_of(2 * count)));
    return (words)_mm512_cvtepu16_epi32(run);
}

/* At most W lines and 2 W terms of x, as vectors that each have a line if `by_lines`, and otherwise
 * a pair of terms. The rest is zeros, but for the `filler` after an odd number of terms. */
PRESK_INLINE void paired_square(raw *square, int by_lines, factor x, int64_t lines, int64_t terms, uint32_t filler) {
    if (x.deep == 1 && terms % 2 == 0) {
        EACH(i, W) square[i] = i < lines ? swapped(run_of_f32(PRESK_F32, x.start + 2 * i * x.across, terms / 2)) : (raw){0};
        if (!by_lines) turn(square, 4);
    } else if (x.across == 1 && lines % 2 == 0 && terms % 2 == 0) {
        const char *from = x.start;
        EACH(k, W) {
            square[k] = 2 * k < terms ? (raw)(halves_of(from, lines) << 16 | halves_of(from + 2 * x.deep, lines)) : (raw){0};
            from += 4 * x.deep;
        }
        if (by_lines) turn(square, 4);
    } else {
        uint32_t pairs[W * W] = {0};
        for (int64_t i = 0; i < lines; i++) {
            for (int64_t k = 0; k < terms + terms % 2; k++) {
                uint32_t half = k < terms ? ((const uint16_t *)x.start)[i * x.across + k * x.deep] : filler;
                pairs[by_lines ? i * W + k / 2 : k / 2 * W + i] |= k % 2 ? half : half << 16;
            }
        }
        memcpy(square, pairs, sizeof pairs);
    }
}

PRESK_INLINE __m512i pack_square(__m512i so_far, float *to, int64_t step, int by_lines, factor x, int64_t lines,
                                 int64_t terms) {
    raw square[W];
    /* The product of the two fillers is -0, which leaves any sum as it is. */
    const uint32_t filler = by_lines ? 0x8000 : 0;
    const int64_t count = by_lines ? lines : parts_of(terms, 2);
    paired_square(square, by_lines, x, lines, terms, filler);
    EACH(i, W) if (i < count) *(vector_f32 *)(to + i * step) = (vector_f32)square[i], so_far = least_with(so_far, square[i]);
    return so_far;
}

/* Packs x as rows that lie `step` words apart, or else as one panel. Returns the least exponent. */
PRESK_INLINE int pack_pairs(float *to, int64_t step, int by_lines, factor x, int64_t lines, int64_t depth) {
    __m512i so_far = _mm512_set1_epi32(-1);
    const int64_t groups = parts_of(lines, W), runs = parts_of(depth, 2 * W);
    const int along = x.deep == 1;
    for (int64_t outer = 0; outer < (along ? groups : runs); outer++) {
        for (int64_t inner = 0; inner < (along ? runs : groups); inner++) {
            const int64_t i = (along ? outer : inner) * W, k = (along ? inner : outer) * 2 * W;
            float *place = to + (by_lines ? i * step + k / 2 : k / 2 * step + i);
            if (i + W <= lines && k + 2 * W <= depth) so_far = pack_square(so_far, place, step, by_lines, moved(x, i, k), W, 2 * W);
            else so_far = pack_square(so_far, place, step, by_lines, moved(x, i, k), least(W, lines - i), least(2 * W, depth - k));
        }
    }
    return least_exponent(so_far);
}

static int pack_paired_rows(float *to, int64_t step, factor x, int64_t lines, int64_t depth) {
    return pack_pairs(to, step, 1, x, lines, depth);
}

/* Weights at rest are pairs already, the earlier below. */
static int pack_paired_panel(float *to, factor x, int64_t lines, int64_t depth) {
    if (!x.weights) return pack_pairs(to, NR, 0, x, lines, depth);
    __m512i so_far = _mm512_set1_epi32(-1);
    for (int64_t j = 0; j < lines; j += W) {
        presk_place at = presk_weight_place(x.weights, (intptr_t)moved(x, j, 0).start);
        for (int64_t k = 0; k < depth; k += 2) {
            words pairs = (words)swapped((raw) * (const words *)(at.words + (at.k + k) / 2 * PRESK_PANEL));
            if (k + 1 == depth) pairs &= 0xFFFF0000u;
            *(words *)(to + k / 2 * NR + j) = pairs, so_far = least_with(so_far, (raw)pairs);
        }
    }
    return least_exponent(so_far);
}

/* A pack's panels keep their places. Each fills half of its room, and ends with its least exponent. */
static void pack_paired_columns(float *to, factor x, int64_t lines, int64_t depth) {
    for (int64_t j = 0; j < lines; j += NR, to += NR * depth)
        to[NR * depth - 1] = (float)pack_paired_panel(to, moved(x, j, 0), least(NR, lines - j), depth);
}

/* Whether each of these sums is a multiple of 2^-126, as far as its exponent tells. */
static int has_coarse_sums(const product *p, const float *c, int64_t rows, int64_t columns) {
    __m512i so_far = _mm512_set1_epi32(-1);
    if (p->c_column != 1) return 0;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j += W) {
            words sums = (words)load_part(c + i * p->c_row + j, part_of(4 * least(W, columns - j)));
            so_far = _mm512_min_epu32(so_far, (__m512i)((sums << 1) - 1));
        }
    return least_exponent(so_far) >= LEAST_SUM;
}

/* The block of b from column `first` and depth k on. Returns whether its sums are still `coarse`. */
static int paired_block(const product *p, int64_t first, int64_t columns, int64_t k, int64_t depth, int coarse,
                        float *workspace) {
    const int64_t pairs = parts_of(depth, 2), step = (parts_of(pairs, W) | 1) * W;
    const int64_t panel = NR * (p->packed ? p->b.across : pairs);
    float *packed = workspace + MC * (PAIRED_DEPTH + W);
    const float *b = p->packed ? (const float *)p->b.start + first * p->b.across : packed;
    int exponents[PAIRED_COLUMNS / NR], stays_coarse = coarse;
    for (int64_t j = 0; !p->packed && j < columns; j += NR)
        exponents[j / NR] = pack_paired_panel(packed + j * pairs, moved(p->b, first + j, k), least(NR, columns - j), depth);
    for (int64_t i = 0; i < p->rows; i += MC) {
        const int64_t rows = least(MC, p->rows - i), stretches = parts_of(rows, MR) * parts_of(pairs, STRETCH);
        const int left = pack_paired_rows(workspace, step, moved(p->a, i, k), rows, depth);
        const int64_t below = least(MC, p->rows - i - rows), beyond = least(depth, p->depth - k - depth);
        lookahead ahead = below ? factor_ahead(moved(p->a, i + rows, k), below, depth, stretches * parts_of(columns, NR))
                                : factor_ahead(moved(p->b, first, k + depth), columns, p->packed ? 0 : beyond,
                                               stretches * parts_of(columns, NR));
        for (int64_t j = 0; j < columns; j += NR) {
            const int64_t width = least(NR, columns - j);
            const float *own = b + j / NR * panel;
            float *c = (float *)p->c + i * p->c_row + (first + j) * p->c_column;
            const int right = p->packed ? (int)own[panel - 1] : exponents[j / NR];
            operands_f32 x = {.a = workspace, .a_row = step, .a_deep = 1, .b = own + (p->packed ? k / 2 * NR : 0), .b_deep = NR,
                              .depth = pairs, .next = MR * p->c_row, .resumes = p->resumes || k > 0};
            if (p->packed && !below) ahead = runs_ahead(x.b + panel, j + NR < columns, pairs * NR * 4, 0, stretches);
            if (ahead.lines) x.ahead = &ahead;
            const int is_exact = left && right && left + right >= LEAST_EXPONENTS &&
                                 (coarse || !x.resumes || has_coarse_sums(p, c, rows, width));
            stays_coarse &= is_exact;
            one_panel_f32(is_exact ? pair_stacks_f32 : split_stacks_f32, &x, p, c, rows, width);
        }
    }
    return stays_coarse;
}

/* Returns 0, with nothing done, if the product is not one for pairs. */
static int paired(const product *p, float *workspace) {
    if (p->a.dtype != PRESK_BF16 || !p->depth) return 0;
    if (p->packed ? p->packed != IN_PAIRS : p->depth < LEAST_PAIRED || !has_bf16(p->b) || !pairs_pay()) return 0;
    const int64_t deepest = part_length(p->depth, parts_of(p->depth, 2 * PAIRED_DEPTH), 2 * W);
    const int64_t widest = p->packed ? p->columns : part_length(p->columns, parts_of(p->columns, PAIRED_COLUMNS), NR);
    for (int64_t j = 0; j < p->columns; j += widest) {
        int coarse = !p->resumes;
        for (int64_t k = 0; k < p->depth; k += deepest)
            coarse = paired_block(p, j, least(widest, p->columns - j), k, least(deepest, p->depth - k), coarse, workspace);
    }
    return 1;
}
