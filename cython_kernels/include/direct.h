/* Register tiles that read a where it lies, through lists of offsets, so that no window is copied.
 * Only b is in a panel. Each lane is one chain by increasing k. Included by scattered.h. */
#ifndef PRESK_DIRECT_H
#define PRESK_DIRECT_H
/* A chain starts from +0 unless it resumes. Its end is stored, or added to what is there, or to +0.
 * If it goes on, the sums that lie after its own are written next. */
enum { CHAIN_RESUMES = 1, CHAIN_ADDS = 2, CHAIN_ADDS_ZERO = 4, CHAIN_GOES_ON = 8 };
/* The rows of a tile of one vector: enough chains for the processor, and the taps of a 3×3 window. */
enum { TALL_ROWS = 9 };
/* The elements by which a tile looks ahead of its first row. */
enum { ROW_AHEAD = 32 };
#endif

/* Row i's term k is `a[rows[i] + deep[k]]` times line k of b, and its sums lie at `c + places[i]`.
 * With `lanewise`, a has a vector there, and each of b's vectors is a column. */
typedef struct {
    const REAL *a, *b;
    REAL *c;
    const int64_t *rows, *deep, *places;
    int64_t count, depth, vectors;
    int lanewise, how;
    /* The offsets of memory that will soon be needed, of which each step of k fetches one. */
    const REAL *soon;
    const int64_t *wanted;
} TYPED(chains);

PRESK_INLINE void TYPED(direct_tile)(int height, int vectors, int lanewise, const TYPED(chains) * x) {
    TYPED(vector) sums[TALL_ROWS][NV], y[NV];
    const REAL *row[TALL_ROWS], *b = x->b, *soon = x->soon;
    const int64_t *deep = x->deep, *wanted = x->wanted, last = x->count - 1, depth = x->depth;
#define PLACE(i, j) ((TYPED(vector) *)(x->c + x->places[i]))[j]
    EACH(i, height) row[i] = x->a + x->rows[least(i, last)];
    EACH(i, height) EACH(j, vectors) sums[i][j] = (TYPED(vector)){0};
    if (x->how & CHAIN_GOES_ON) EACH(i, height) EACH(j, vectors) __builtin_prefetch(&PLACE(least(i, last), vectors + j), 1);
    if (x->how & CHAIN_RESUMES) EACH(i, height) EACH(j, vectors) sums[i][j] = PLACE(least(i, last), j);
    _Pragma("GCC unroll 1") for (int64_t k = 0; k < depth; k++, b += vectors * W) {
        const int64_t at = deep[k];
        /* A taller tile has no registers left for a second list. */
        if (!lanewise) __builtin_prefetch(vectors == NV ? soon + wanted[k] : row[0] + at + ROW_AHEAD, 0, 2);
        EACH(j, vectors) y[j] = ((const TYPED(vector) *)b)[j];
        EACH(i, height) {
            TYPED(vector) term = lanewise ? *(const TYPED(vector) *)(row[i] + at) : row[i][at] - (TYPED(vector)){0};
            EACH(j, vectors) sums[i][j] = FMA(term, y[j], sums[i][j]);
        }
    }
    if (x->how & CHAIN_ADDS) EACH(i, height) EACH(j, vectors) sums[i][j] += PLACE(least(i, last), j);
    if (x->how & CHAIN_ADDS_ZERO) EACH(i, height) EACH(j, vectors) sums[i][j] += (TYPED(vector)){0};
    EACH(i, height) {
        TYPED(vector) *to = &PLACE(least(i, last), 0);
        EACH(j, vectors) to[j] = sums[i][j];
    }
#undef PLACE
}

/* The rows of a tile of so many vectors. What is left of the rows takes one half as tall. */
#define HEIGHT(vectors) ((vectors) == 1 ? TALL_ROWS : (vectors) == NV ? MR : 8)
#define DIRECT(name, vectors, lanewise)                                                           \
    static void TYPED(name)(const TYPED(chains) * x) {                                            \
        if (x->count > HEIGHT(vectors) / 2) TYPED(direct_tile)(HEIGHT(vectors), vectors, lanewise, x); \
        else TYPED(direct_tile)(HEIGHT(vectors) / 2, vectors, lanewise, x);                       \
    }
DIRECT(direct_lanes, 1, 1) DIRECT(direct_columns, NV, 1) DIRECT(direct_1, 1, 0) DIRECT(direct_2, 2, 0)
#if NV == 4
DIRECT(direct_3, 3, 0) DIRECT(direct_4, 4, 0)
static void (*const TYPED(directs)[])(const TYPED(chains) *) = {TYPED(direct_1), TYPED(direct_2), TYPED(direct_3),
                                                                TYPED(direct_4)};
#else
static void (*const TYPED(directs)[])(const TYPED(chains) *) = {TYPED(direct_1), TYPED(direct_2)};
#endif

/* The tiles work off `wishes` offsets from `wanted`, which has room for `depth` more. After those, each
 * fetches what follows its first row. Returns the wishes left. */
static int64_t TYPED(run_chains)(TYPED(chains) x, int64_t wishes) {
    const int64_t height = HEIGHT(x.vectors);
    for (int64_t left = x.count; left > 0; left -= height, x.rows += height, x.places += height) {
        x.count = least(left, height);
        if (wishes <= 0) x.soon = x.a + x.rows[0] + ROW_AHEAD, x.wanted = x.deep;
        if (x.lanewise) (x.vectors > 1 ? TYPED(direct_columns) : TYPED(direct_lanes))(&x);
        else TYPED(directs)[x.vectors - 1](&x);
        x.wanted += x.depth, wishes -= x.depth;
    }
    return wishes;
}

#undef DIRECT
#undef HEIGHT
