/* Register tiles: the sums of a few rows and vectors stay in registers while k runs. Included by
 * product.h. */

/* Weights at rest are read where they lie, if `resting` is the distance between their panels.
 * `next` is where the following tile's sums are, in elements from this one's. With
 * `streams`, a ragged tile is the first to read its operands, which are long and thin. */
typedef struct {
    const REAL *a, *b;
    int64_t a_row, a_deep, b_deep, depth, resting, next;
    int resumes, streams;
    lookahead *ahead;
} TYPED(operands);

PRESK_INLINE TYPED(vector) TYPED(spread)(REAL x) { return x - (TYPED(vector)){0}; } /* Adding 0 would lose -0. */

PRESK_INLINE TYPED(vector) TYPED(left_term)(int terms, const REAL *from) {
#ifdef PRESK_AVX512
    int32_t pair;
    if (terms != SINGLES) return memcpy(&pair, from, sizeof pair), (TYPED(vector))_mm512_set1_epi32(pair);
#endif
    (void)terms;
    return TYPED(spread)(*from);
}

PRESK_INLINE TYPED(vector) TYPED(add_term)(int terms, TYPED(vector) a, TYPED(vector) b, TYPED(vector) sum) {
#ifdef PRESK_AVX512
    if (terms != SINGLES) return (TYPED(vector))add_pair(terms, (raw)a, (raw)b, (raw)sum);
#endif
    (void)terms;
    return FMA(a, b, sum);
}

/* A tile that `is_ragged` has only the `last` part of its last vector, and repeats its last row to
 * fill its height. */
PRESK_INLINE void TYPED(tile_of)(int terms, int is_ragged, int height, int vectors, const TYPED(operands) * x,
                                 const REAL *a, REAL *c, int64_t c_row, int64_t rows, vector_part last) {
    TYPED(vector) sums[TALLEST][NV], y[NV];
    const REAL *b = x->b, *line[TALLEST];
    int64_t a_deep = x->a_deep, b_deep = x->b_deep, at = 0, apart = x->resting ? x->resting : PRESK_PANEL;
#define LOADED(j, from) (is_ragged && j == vectors - 1 ? (TYPED(vector))load_part(from, last) : *(const TYPED(vector) *)(from))
    EACH(i, height) line[i] = a + least(i, rows - 1) * x->a_row;
    EACH(i, height) EACH(j, vectors) sums[i][j] = (TYPED(vector)){0};
    if (x->resumes) EACH(i, height) EACH(j, vectors) sums[i][j] = LOADED(j, c + least(i, rows - 1) * c_row + j * W);
    if (x->next) EACH(i, height) EACH(j, vectors * VECTOR_BYTES / LINE)
        __builtin_prefetch(c + x->next + i * c_row + j * LINE / sizeof(REAL), 1);
    for (int64_t left = x->depth, stretch = x->ahead || x->streams ? STRETCH : left; left > 0; left -= stretch) {
        if (is_ragged && x->streams) {
            fetch_stream(line[0] + at, STRETCH, a_deep * (int64_t)sizeof(REAL));
            fetch_stream(b, STRETCH, b_deep * (int64_t)sizeof(REAL));
        }
        if (x->ahead) {
            fetch_share(x->ahead);
            if (!is_ragged) EACH(i, height) __builtin_prefetch(line[i] + at + MR * x->a_row);
        }
        _Pragma("GCC unroll 1") for (int64_t k = least(left, stretch); k > 0; k--, at += a_deep, b += b_deep) {
            EACH(j, vectors) y[j] = LOADED(j, b + j * W / PRESK_PANEL * apart + j * W % PRESK_PANEL);
            EACH(i, height) {
                TYPED(vector) spread = TYPED(left_term)(terms, line[i] + at);
                EACH(j, vectors) sums[i][j] = TYPED(add_term)(terms, spread, y[j], sums[i][j]);
            }
        }
    }
#undef LOADED
    EACH(i, height) EACH(j, vectors) {
        REAL *to = c + least(i, rows - 1) * c_row + j * W;
        if (is_ragged && j == vectors - 1) store_part(to, last, (raw)sums[i][j]);
        else *(TYPED(vector) *)to = sums[i][j];
    }
}

#define TILE(rows)                                                                                \
    static void TYPED(tile_##rows)(const TYPED(operands) * x, REAL *c, int64_t c_row) {           \
        TYPED(tile_of)(SINGLES, 0, rows, NV, x, x->a, c, c_row, rows, part_of(VECTOR_BYTES));     \
    }
TILE(1) TILE(2) TILE(3) TILE(4) TILE(5) TILE(6)
#undef TILE

/* By the number of rows, less one. */
static void (*const TYPED(tiles)[MR])(const TYPED(operands) *, REAL *, int64_t) = {
    TYPED(tile_1), TYPED(tile_2), TYPED(tile_3), TYPED(tile_4), TYPED(tile_5), TYPED(tile_6)};

/* Ragged tiles of one shape, from the first row down to the end. */
typedef void (*TYPED(stack))(const TYPED(operands) *, REAL *c, int64_t c_row, int64_t first, int64_t end, vector_part);

#ifndef STACK
#define STACK(name, terms, height, vectors)                                                       \
    static void TYPED(name##_##vectors)(const TYPED(operands) * x, REAL *c, int64_t c_row, int64_t i, int64_t end, \
                                        vector_part last) {                                       \
        for (; i < end; i += height)                                                              \
            TYPED(tile_of)(terms, 1, height, vectors, x, x->a + i * x->a_row, c + i * c_row, c_row, end - i, last); \
    }
/* Stacks of three heights for each width, as a table. */
#define HEIGHTS(name, terms, vectors)                                                             \
    STACK(name##_tall, terms, (vectors == 1 ? TALLEST : MR), vectors)                             \
    STACK(name##_of_4, terms, 4, vectors) STACK(name##_of_2, terms, 2, vectors)
#define HEIGHTS_ROW(name, terms, vectors)                                                         \
    {TYPED(name##_tall_##vectors), TYPED(name##_of_4_##vectors), TYPED(name##_of_2_##vectors)},
#define STACKS(name, terms)                                                                       \
    EACH_WIDTH(HEIGHTS, name, terms)                                                              \
    static const TYPED(stack) TYPED(name)[NV][3] = {EACH_WIDTH(HEIGHTS_ROW, name, terms)};
#endif
STACKS(stacks, SINGLES)

/* Any number of rows against at most NR columns. */
PRESK_INLINE void TYPED(down)(const TYPED(stack) stacks[NV][3], const TYPED(operands) * x, REAL *c, int64_t c_row,
                              int64_t rows, int64_t columns) {
    int64_t before = (uint64_t)(columns - 1) / W, rest = before ? rows % MR : rows % TALLEST;
    vector_part last = part_of((columns - before * W) * (int64_t)sizeof(REAL));
    if (rest > 4) rest = 0;
    if (rest < rows) stacks[before][0](x, c, c_row, 0, rows - rest, last);
    if (rest) stacks[before][rest > 2 ? 1 : 2](x, c, c_row, rows - rest, rows, last);
}

/* Columns that lie apart go through dense tiles. */
static void TYPED(down_apart)(const TYPED(stack) stacks[NV][3], TYPED(operands) x, const product *p, REAL *c,
                              int64_t rows, int64_t columns) {
    enum { MOST = MR * TALLEST / 2 };
    REAL dense[MOST * NR];
    for (x.next = 0; rows > 0; rows -= MOST, c += MOST * p->c_row, x.a += MOST * x.a_row) {
        const int64_t count = least(rows, MOST);
        if (x.resumes) TYPED(copy_lines)(dense, NR, dense_factor(c, p->c_row, p->c_column, WIDE), count, columns);
        TYPED(down)(stacks, &x, dense, NR, count, columns);
        if (p->c_row == 1) TYPED(copy_lines)(c, p->c_column, dense_factor(dense, 1, NR, WIDE), columns, count);
        else for (int64_t i = 0; i < count; i++)
            for (int64_t j = 0; j < columns; j++) c[i * p->c_row + j * p->c_column] = dense[i * NR + j];
    }
}

PRESK_INLINE void TYPED(one_panel)(const TYPED(stack) stacks[NV][3], const TYPED(operands) * x, const product *p,
                                   REAL *c, int64_t rows, int64_t columns) {
    if (p->c_column == 1 || columns == 1) TYPED(down)(stacks, x, c, p->c_row, rows, columns);
    else TYPED(down_apart)(stacks, *x, p, c, rows, columns);
}
