/* A tensor core's product, in vectors along the columns. Included by products.h.
 *
 * Both operands are packed with their exponents beside them. A block's E is then a max-plus product,
 * and a term is an exact f32 product, scaled by 2^(F - E) and cut by its conversion to an integer.
 * That is exact while E is moderate. Any other lane takes its block through unit.h. */
#include "unit.h"

#define W (VECTOR_BYTES / 4)
#define NR (NV * W)

/* A task's rows and columns, and the terms that it packs at a time, which every L divides. */
enum { TASK_ROWS = 512, TASK_COLUMNS = 192, PACKED_TERMS = 256, STRIP_ROWS = 2, LONGEST_BLOCK = 32 };
/* What stands for the exponent of a zero, of an infinity and of a NaN. A sum of two tells which it has. */
enum { OF_ZERO = -1024, OF_SPECIAL = 4096, OF_NAN = 8 * OF_SPECIAL };
/* From LOW to HIGH, no product overflows, none that is not cut to zero underflows, and a sum is normal. */
enum { LOW = -100, HIGH = 119 };

typedef int32_t integers __attribute__((vector_size(VECTOR_BYTES), aligned(4)));
typedef uint32_t naturals __attribute__((vector_size(VECTOR_BYTES), aligned(4)));

PRESK_INLINE integers everywhere(int32_t x) { return x + (integers){0}; }
PRESK_INLINE integers where(integers mask, integers a, integers b) { return (a & mask) | (b & ~mask); }

PRESK_INLINE integers greater(integers a, integers b) {
#if defined(PRESK_AVX512)
    return (integers)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif defined(PRESK_AVX2)
    return (integers)_mm256_max_epi32((__m256i)a, (__m256i)b);
#else
    return where(a > b, a, b);
#endif
}

PRESK_INLINE int any_negative(integers x) {
#if defined(PRESK_AVX512)
    return _mm512_cmplt_epi32_mask((__m512i)x, _mm512_setzero_si512());
#elif defined(PRESK_AVX2)
    return _mm256_movemask_ps((__m256)x);
#else
    return (x[0] | x[1] | x[2] | x[3]) < 0;
#endif
}

/* Toward zero. A lane that is out of range gives any integer, and is computed again. */
PRESK_INLINE naturals cut(vector_f32 x) { return (naturals) __builtin_convertvector(x, integers); }
PRESK_INLINE vector_f32 two_to(integers exponent) { return (vector_f32)((naturals)(exponent + 127) << 23); }

PRESK_INLINE integers exponents_of(vector_f32 x, int least) {
    integers size = (integers)x & 0x7FFFFFFF, exponent = greater((size >> 23) - 127, everywhere(least));
    integers special = where(size > 0x7F800000, everywhere(OF_NAN), everywhere(OF_SPECIAL));
    return where(size == 0, everywhere(OF_ZERO), where(size >= 0x7F800000, special, exponent));
}

static void list_exponents(int32_t *to, const float *x, int64_t count, int least) {
    for (int64_t k = 0; k < count; k += W) *(integers *)(to + k) = exponents_of(*(const vector_f32 *)(x + k), least);
}

/* Rows of a that lie PACKED_TERMS apart, and a panel of b, from one term on. */
typedef struct {
    const float *a, *b;
    const int32_t *a_exponents, *b_exponents;
} packed_terms;

/* Computes again the lanes that are `unsure`. A sum that is no longer finite mostly stays as it is. */
static __attribute__((noinline)) void mend(const presk_unit *unit, const float *a, const float *b, float *c,
                                           const int32_t *unsure, const int32_t *products, const float *sums) {
    for (int lane = 0; lane < W; lane++) {
        const float old = c[lane];
        if (unsure[lane] >= 0) c[lane] = sums[lane];
        else if (old - old == 0 || products[lane] > OF_SPECIAL / 2)
            c[lane] = presk_unit_block(*unit, a, 1, b + lane, NR, old);
    }
}

/* Adds one block to the sums of so many rows and vectors. Their rows lie NR apart. */
PRESK_INLINE void add_block(int rows, int vectors, const presk_unit *unit, packed_terms x, float *c) {
    integers products[STRIP_ROWS][NV], top[STRIP_ROWS][NV];
    naturals units[STRIP_ROWS][NV];
    vector_f32 scale[STRIP_ROWS][NV];
    const int length = unit->length, aligned_bits = unit->aligned_bits;
    const int32_t kept = -(1 << (23 - unit->kept_bits));

    EACH(i, rows) EACH(j, vectors) products[i][j] = everywhere(OF_ZERO);
    _Pragma("GCC unroll 1") for (int k = 0; k < length; k++) EACH(i, rows) EACH(j, vectors) {
        integers sum = x.a_exponents[i * PACKED_TERMS + k] + *(const integers *)(x.b_exponents + k * NR + j * W);
        products[i][j] = greater(products[i][j], sum);
    }
    EACH(i, rows) EACH(j, vectors) {
        top[i][j] = greater(products[i][j], exponents_of(*(vector_f32 *)(c + i * NR + j * W), -126));
        scale[i][j] = two_to(aligned_bits - greater(top[i][j], everywhere(LOW)));
        units[i][j] = (naturals){0};
    }
    /* L terms of less than 2^(F + 2) fit in 32 bits. With c they may not. */
    _Pragma("GCC unroll 1") for (int k = 0; k < length; k++) EACH(i, rows) EACH(j, vectors) {
        vector_f32 exact = x.a[i * PACKED_TERMS + k] * *(const vector_f32 *)(x.b + k * NR + j * W);
        units[i][j] += cut(exact * scale[i][j]);
    }
    EACH(i, rows) EACH(j, vectors) {
        float *own = c + i * NR + j * W;
        const naturals old = cut(*(vector_f32 *)own * scale[i][j]), sum = units[i][j] + old;
        /* Without the first bit that an f32 drops, rounding to nearest cuts. */
        const naturals size = (naturals)greater((integers)sum, (integers)-sum);
        const vector_f32 whole = __builtin_convertvector((integers)(size & ~(size >> 24)), vector_f32);
        const vector_f32 signed_whole = (vector_f32)((naturals)((integers)whole & kept) | (sum & 0x80000000u));
        const vector_f32 next = signed_whole * two_to(greater(top[i][j], everywhere(LOW)) - aligned_bits);
        /* In the sign: 32 bits overflowed, E is high, or E is low while a term is not zero. */
        const integers unsure = (integers)(((units[i][j] ^ sum) & (old ^ sum)) | size) | (HIGH - top[i][j]) |
                                ((top[i][j] - LOW) & (OF_ZERO / 2 - top[i][j]));
        if (__builtin_expect(any_negative(unsure) != 0, 0)) {
            /* After an overflow a whole model is NaN, which must not take the slow way. */
            const integers is_nan = top[i][j] > OF_NAN / 2, flags = unsure & ~is_nan, largest = products[i][j];
            const vector_f32 sums = (vector_f32)where(is_nan, everywhere(0x7FC00000), (integers)next);
            if (!any_negative(flags)) *(vector_f32 *)own = sums;
            else mend(unit, x.a + i * PACKED_TERMS, x.b + j * W, own, (const int32_t *)&flags,
                      (const int32_t *)&largest, (const float *)&sums);
        } else *(vector_f32 *)own = next;
    }
}

#define BLOCKS(name, rows, vectors)                                                               \
    static void name(const presk_unit *unit, packed_terms x, int64_t depth, float *c) {           \
        for (const int length = unit->length; depth > 0; depth -= length) {                       \
            add_block(rows, vectors, unit, x, c);                                                 \
            x.a += length, x.a_exponents += length, x.b += length * NR, x.b_exponents += length * NR; \
        }                                                                                         \
    }
BLOCKS(add_row, 1, NV) BLOCKS(add_half_row, 1, NV / 2)
BLOCKS(add_strip, STRIP_ROWS, NV) BLOCKS(add_half_strip, STRIP_ROWS, NV / 2)
#undef BLOCKS

/* A product at one position of its batch. A thin one is `turned`, so that vectors lie along its rows. */
typedef struct {
    const presk_call *call;
    presk_unit unit;
    factor a, b;
    float *c;
    int turned;
    int64_t rows, columns, depth, task_rows, task_columns, across;
} emulation;

PRESK_INLINE void gather_as(presk_dtype dtype, float *restrict to, int64_t to_step, const char *from,
                            const int64_t *deep, int64_t depth, int adjoin) {
    if (adjoin && to_step == 1) for (int64_t k = 0; k < depth; k++) to[k] = presk_float_at(dtype, from, deep[0] + k);
    else for (int64_t k = 0; k < depth; k++) to[k * to_step] = presk_float_at(dtype, from, deep[k]);
}

/* The terms of the line at this offset. */
static void gather(float *to, int64_t to_step, factor x, int64_t line, const int64_t *deep, int64_t depth, int adjoin) {
    PRESK_SPECIALIZE(x.dtype, PRESK_F32, gather_as, to, to_step, x.start + line * x.size, deep, depth, adjoin);
}

/* Packs so many terms from `first` on, in panels that are filled up to `length` with zeros. */
static void pack_right(const emulation *e, float *panels, int64_t length, int64_t first_column, int64_t columns,
                       int64_t first, int64_t depth) {
    const int side = e->turned ? ROWS : COLUMNS;
    const int64_t width = parts_of(columns, NR) * NR;
    if (e->columns == e->call->n[side] && e->depth == e->call->n[DEPTH]) {
        if (columns < width) memset(panels + (width - NR) * length, 0, (size_t)depth * NR * sizeof(float));
        pack_columns_f32(panels, length, moved(e->b, first_column, first), columns, depth);
        for (int64_t j = 0; j < width; j += NR)
            memset(panels + j * length + depth * NR, 0, (size_t)(length - depth) * NR * sizeof(float));
        return;
    }
    int64_t lines[TASK_COLUMNS], deep[PACKED_TERMS];
    list_offsets(lines, e->call, 2 - e->turned, side, first_column, columns);
    list_offsets(deep, e->call, 2 - e->turned, DEPTH, first, depth);
    memset(panels, 0, (size_t)(width * length) * sizeof(float));
    for (int64_t j = 0; j < columns; j++) gather(panels + j / NR * NR * length + j % NR, NR, e->b, lines[j], deep, depth, 0);
}

static void emulate_share(void *context, int64_t task, int64_t worker) {
    const emulation *e = context;
    const presk_call *call = e->call;
    const int64_t first_row = task / e->across * e->task_rows, first_column = task % e->across * e->task_columns;
    const int64_t rows = least(e->task_rows, e->rows - first_row), columns = least(e->task_columns, e->columns - first_column);
    if (rows <= 0 || columns <= 0) return;
    float *b = (float *)(call->team ? call->team->memory + worker * call->team->bytes : call->workspace);
    float *a = b + TASK_COLUMNS * PACKED_TERMS, *sums = a + STRIP_ROWS * PACKED_TERMS;
    int32_t *b_exponents = (int32_t *)(sums + TASK_ROWS * TASK_COLUMNS), *a_exponents = b_exponents + TASK_COLUMNS * PACKED_TERMS;
    const int64_t width = parts_of(columns, NR) * NR;
    int64_t lines[TASK_ROWS], deep[PACKED_TERMS], places[TASK_COLUMNS];

    memset(sums, 0, (size_t)(rows * width) * sizeof(float));
    list_offsets(lines, call, 1 + e->turned, e->turned ? COLUMNS : ROWS, first_row, rows);
    for (int64_t first = 0; first < e->depth; first += PACKED_TERMS) {
        const int64_t depth = least(PACKED_TERMS, e->depth - first), length = parts_of(depth, LONGEST_BLOCK) * LONGEST_BLOCK;
        pack_right(e, b, length, first_column, columns, first, depth);
        list_exponents(b_exponents, b, width * length, e->unit.right_least);
        list_offsets(deep, call, 1 + e->turned, DEPTH, first, depth);
        const int adjoin = is_evenly_spaced(deep, depth, 1);
        memset(a, 0, STRIP_ROWS * PACKED_TERMS * sizeof(float));
        for (int64_t i = 0; i < rows; i += STRIP_ROWS) {
            const int is_strip = rows - i >= STRIP_ROWS;
            for (int row = 0; row < (is_strip ? STRIP_ROWS : 1); row++) {
                gather(a + row * PACKED_TERMS, 1, e->a, lines[i + row], deep, depth, adjoin);
                list_exponents(a_exponents + row * PACKED_TERMS, a + row * PACKED_TERMS, length, e->unit.left_least);
            }
            for (int64_t j = 0; j < columns; j += NR) {
                const packed_terms x = {a, b + j * length, a_exponents, b_exponents + j * length};
                float *c = sums + j * rows + i * NR;
                if (columns - j > NR / 2) (is_strip ? add_strip : add_row)(&e->unit, x, depth, c);
                else (is_strip ? add_half_strip : add_half_row)(&e->unit, x, depth, c);
            }
        }
    }
    list_offsets(lines, call, 0, e->turned ? COLUMNS : ROWS, first_row, rows);
    list_offsets(places, call, 0, e->turned ? ROWS : COLUMNS, first_column, columns);
    const int adjoin = is_evenly_spaced(places, columns, 1);
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j += NR) {
            const float *from = sums + j * rows + i * NR;
            if (adjoin) memcpy(e->c + lines[i] + places[j], from, (size_t)least(NR, columns - j) * sizeof(float));
            else for (int64_t k = 0; k < least(NR, columns - j); k++) e->c[lines[i] + places[j + k]] = from[k];
        }
    }
}

/* One output alone, for which a panel would be mostly zeros. */
static void emulate_dot(const emulation *e) {
    float total = 0, terms[2][LONGEST_BLOCK];
    for (int64_t first = 0, deep[LONGEST_BLOCK]; first < e->depth; first += e->unit.length) {
        const int64_t count = least(e->unit.length, e->depth - first);
        memset(terms, 0, sizeof terms);
        for (int side = 0; side < 2; side++) {
            list_offsets(deep, e->call, 1 + side, DEPTH, first, count);
            gather(terms[side], 1, side ? e->b : e->a, 0, deep, count, 0);
        }
        total = presk_unit_block(e->unit, terms[0], 1, terms[1], 1, total);
    }
    *e->c = total;
}

/* Tasks divide c and never k, and are as tall as they can be, since each packs its own panels. */
static void emulate(emulation e) {
    presk_team *team = e.call->team;
    if (e.rows == 1 && e.columns == 1 && !e.b.weights) {
        emulate_dot(&e);
        return;
    }
    if (e.columns < NR / 2 && e.rows > e.columns && !e.b.weights) {
        const emulation plain = e;
        e.turned = 1, e.a = plain.b, e.b = plain.a, e.rows = plain.columns, e.columns = plain.rows;
        e.unit.left_least = plain.unit.right_least, e.unit.right_least = plain.unit.left_least;
    }
    int64_t down = parts_of(e.rows, TASK_ROWS);
    for (e.across = parts_of(e.columns, TASK_COLUMNS); team && down * e.across % team->threads;) {
        if (e.rows / down > e.columns / e.across) down++;
        else e.across++;
    }
    e.task_rows = part_length(e.rows, down, STRIP_ROWS);
    e.task_columns = part_length(e.columns, e.across, NR < PRESK_PANEL ? PRESK_PANEL : NR);
    if (team) presk_parallel_for(team, down * e.across, emulate_share, &e);
    else for (int64_t task = 0; task < down * e.across; task++) emulate_share(&e, task, 0);
}

/* The operands and the axes are a product's. It never resumes, and packs its own panels. */
static void call_emulated_f32(const presk_call *call) {
    const int64_t *c = call->s, *a = c + call->rank + 1, *b = a + call->rank + 1, *n = call->n;
    int fields[6];
    for (int k = 0; k < 6; k++) fields[k] = (int)(call->flags >> (PRESK_UNIT_BIT + 8 * k) & 0xFF);
    const emulation first = {.call = call, .c = (float *)call->p[0],
                             .unit = {fields[0], fields[1], fields[2], -fields[3], -fields[4], -fields[5]},
                             .a = dense_factor(call->p[1], a[0], a[2], dtype_at(call, PRESK_LEFT_BIT)),
                             .b = right_factor(call, 2, b + 1, PRESK_F32),
                             .rows = lines_of(call, ROWS), .columns = lines_of(call, COLUMNS), .depth = lines_of(call, DEPTH)};
    for (int64_t item = first.rows && first.columns ? lines_of(call, -1) : 0; item-- > 0;) {
        emulation e = first;
        for (int64_t axis = 3, rest = item; axis < call->rank; axis++) {
            if (group_of(call, axis) >= 0) continue;
            const int64_t position = rest % n[axis];
            e.a.start += position * a[axis] * e.a.size, e.b.start += position * b[axis] * e.b.size;
            e.c += position * c[axis], rest /= n[axis];
        }
        emulate(e);
    }
}

#undef NR
#undef W
