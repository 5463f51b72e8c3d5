/* The packed matrix product. Each output is one chain of fused multiply-adds by increasing k, which
 * a later block of k resumes from the stored value. So neither the blocks, the threads nor the
 * vector width can change a bit.
 *
 * Included by products.h once for each type, with REAL, its code WIDE, TYPED and FMA defined. */
#define W (VECTOR_BYTES / (int)sizeof(REAL))
#define NR (NV * W)
/* A block of b, KC by NC, stays in the second cache, and MR rows of a in the first. A plan
 * may state other lengths. */
#define KC (1536 / (int)sizeof(REAL))
#define NC 192
#define MC 96

/* No may_alias here: with it gcc stores every accumulator on every iteration. */
typedef REAL TYPED(vector) __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(REAL))));

/* Only f32 products have narrow operands. */
#define FOR_TYPE(dtype, ...) PRESK_SPECIALIZE(WIDE == PRESK_F32 ? (dtype) : WIDE, WIDE, __VA_ARGS__)

#include "panels.h"

/* Weights at rest are read where they lie, if `resting` is the distance between their panels. */
typedef struct {
    const REAL *a, *b;
    int64_t a_row, a_deep, b_deep, depth, resting;
    int resumes;
    lookahead *ahead;
} TYPED(operands);

PRESK_INLINE void TYPED(tile_of)(int rows, int vectors, const TYPED(operands) * x, REAL *c, int64_t c_row) {
    TYPED(vector) sums[MR][NV], y[NV];
    const REAL *a = x->a, *b = x->b;
    int64_t a_row = x->a_row, a_deep = x->a_deep, b_deep = x->b_deep;
    EACH(i, rows) EACH(j, vectors) sums[i][j] = (TYPED(vector)){0};
    if (x->resumes) EACH(i, rows) EACH(j, vectors) sums[i][j] = *(TYPED(vector) *)(c + i * c_row + j * W);
    EACH(i, rows) EACH(j, NV * VECTOR_BYTES / 64) __builtin_prefetch(c + i * c_row + NR + j * 64 / sizeof(REAL), 1);
    int64_t apart = x->resting ? x->resting : PRESK_PANEL;
    for (int64_t left = x->depth, stretch = x->ahead ? STRETCH : left; left > 0; left -= stretch) {
        if (x->ahead) {
            fetch_share(x->ahead);
            EACH(i, rows) __builtin_prefetch(a + (MR + i) * a_row, 0, 2);
        }
        _Pragma("GCC unroll 1") for (int64_t k = least(left, stretch); k > 0; k--, a += a_deep, b += b_deep) {
            EACH(j, vectors) y[j] = *(const TYPED(vector) *)(b + j * W / PRESK_PANEL * apart + j * W % PRESK_PANEL);
            EACH(i, rows) {
                TYPED(vector) spread = a[i * a_row] - (TYPED(vector)){0}; /* Adding 0 would lose -0. */
                EACH(j, vectors) sums[i][j] = FMA(spread, y[j], sums[i][j]);
            }
        }
    }
    EACH(i, rows) EACH(j, vectors) *(TYPED(vector) *)(c + i * c_row + j * W) = sums[i][j];
}

#define TILE(rows, vectors, name)                                                                 \
    static void TYPED(name)(const TYPED(operands) * x, REAL *c, int64_t c_row) {                  \
        TYPED(tile_of)(rows, vectors, x, c, c_row);                                               \
    }
#define TILES(rows) TILE(rows, NV, tile_##rows) TILE(rows, NV / 2, half_tile_##rows)
TILES(1) TILES(2) TILES(3) TILES(4) TILES(5) TILES(6)

static void (*const TYPED(tiles)[2][MR])(const TYPED(operands) *, REAL *, int64_t) = {
    {TYPED(tile_1), TYPED(tile_2), TYPED(tile_3), TYPED(tile_4), TYPED(tile_5), TYPED(tile_6)},
    {TYPED(half_tile_1), TYPED(half_tile_2), TYPED(half_tile_3), TYPED(half_tile_4),
     TYPED(half_tile_5), TYPED(half_tile_6)}};

/* A tile that is partial, or whose columns lie apart, goes through a whole one on the stack. */
static void TYPED(edge)(const TYPED(operands) * x, const product *p, REAL *c, int64_t rows, int64_t columns) {
    REAL whole[MR * NR] = {0};
    for (int64_t i = 0; x->resumes && i < rows; i++)
        for (int64_t j = 0; j < columns; j++) whole[i * NR + j] = c[i * p->c_row + j * p->c_column];
    TYPED(tiles)[columns <= NR / 2][rows - 1](x, whole, NR);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) c[i * p->c_row + j * p->c_column] = whole[i * NR + j];
}

/* At most MR rows against the panels of b, which start `panel` elements apart. */
PRESK_INLINE void TYPED(strip)(TYPED(operands) x, const product *p, REAL *c, int64_t rows,
                               int64_t columns, int64_t panel) {
    const REAL *b = x.b;
    for (int64_t j = 0; j < columns; j += NR) {
        int64_t width = least(NR, columns - j);
        x.b = b + (x.resting ? j / PRESK_PANEL * x.resting + j % PRESK_PANEL : j / NR * panel);
        if (p->c_column == 1 && (width == NR || width == NR / 2))
            TYPED(tiles)[width < NR][rows - 1](&x, c + j, p->c_row);
        else TYPED(edge)(&x, p, c + j * p->c_column, rows, width);
    }
}

/* All the rows against one block of b, which `x` describes. */
static void TYPED(block)(const product *p, TYPED(operands) x, factor a, REAL *c, int64_t columns,
                         int64_t panel, REAL *spare) {
    int in_place = a.dtype == WIDE && (a.deep == 1 || columns <= 4 * NR);
    for (int64_t i0 = 0; i0 < p->rows; i0 += p->block.rows) {
        int64_t rows = least(p->block.rows, p->rows - i0), strip_step = x.depth;
        const REAL *first = spare;
        if (in_place) {
            first = (const REAL *)moved(a, i0, 0).start;
            strip_step = x.a_row = a.across, x.a_deep = a.deep;
        } else if (a.deep == 1) {
            TYPED(widen_rows)(spare, moved(a, i0, 0), rows, x.depth);
            x.a_row = x.depth, x.a_deep = 1;
        } else {
            TYPED(pack_rows)(spare, moved(a, i0, 0), rows, x.depth);
            x.a_row = 1, x.a_deep = MR;
        }
        for (int64_t i = 0; i < rows; i += MR) {
            x.a = first + i * strip_step;
            TYPED(strip)(x, p, c + (i0 + i) * p->c_row, least(MR, rows - i), columns, panel);
        }
    }
}

/* Few rows read each element of b once, so b is read where it lies, a few of its rows at a time.
 * Returns the columns done. */
static int64_t TYPED(stream)(const product *p, REAL *spare) {
    int64_t columns = p->columns - p->columns % NR;
    for (int64_t k = 0; k < p->depth; k += STREAMS) {
        TYPED(operands) x = {.b = (const REAL *)moved(p->b, 0, k).start, .b_deep = p->b.deep,
                             .depth = least(STREAMS, p->depth - k), .resumes = p->resumes || k > 0};
        TYPED(block)(p, x, moved(p->a, 0, k), (REAL *)p->c, columns, NR, spare);
    }
    return columns;
}

/* One row against a b that lies along k: squares of b are transposed on their way to the sums.
 * Returns the columns done. */
static int64_t TYPED(dots)(const product *p) {
    const REAL *a = (const REAL *)p->a.start;
    int64_t columns = p->columns - p->columns % W, whole = p->depth - p->depth % W, step = p->b.across;
    for (int64_t j = 0; j < columns; j += W) {
        const REAL *b = (const REAL *)p->b.start + j * step;
        TYPED(vector) sums = {0}, square[W], *c = (TYPED(vector) *)((REAL *)p->c + j);
        if (p->resumes) sums = *c;
        for (int64_t k = 0; k < whole; k += W) {
            EACH(i, W) __builtin_prefetch((const char *)(b + i * step + k) + AHEAD);
            EACH(i, W / SQUARE) EACH(side, W / SQUARE)
                TYPED(transpose)((REAL *)(square + side * SQUARE) + i * SQUARE, W,
                                 b + i * SQUARE * step + k + side * SQUARE, step);
            EACH(i, W) sums = FMA(a[k + i] - (TYPED(vector)){0}, square[i], sums);
        }
        for (int64_t k = whole; k < p->depth; k++) {
            TYPED(vector) line = {0};
            EACH(i, W) line[i] = b[i * step + k];
            sums = FMA(a[k] - (TYPED(vector)){0}, line, sums);
        }
        *c = sums;
    }
    return columns;
}

/* The block of b from column j and depth k on, while one of so many stretches is computed. */
static lookahead TYPED(block_ahead)(const product *p, int64_t j, int64_t k, int64_t columns, int64_t depth,
                                    int64_t stretches) {
    const presk_weights *w = p->b.weights;
    factor b = moved(p->b, j, k);
    if (columns <= 0) return (lookahead){0};
    if (p->packed)
        return runs_ahead((const REAL *)p->b.start + j * b.across + k * NR, parts_of(columns, NR),
                          depth * NR * b.size, b.across * NR * b.size, stretches);
    if (w) {
        presk_place at = presk_weight_place(w, (intptr_t)b.start);
        return runs_ahead(at.words + at.k * w->panel_words / w->depth, parts_of(columns, PRESK_PANEL),
                          4 * depth * w->panel_words / w->depth, 4 * w->panel_words, stretches);
    }
    if (b.deep == 1) return runs_ahead(b.start, columns, depth * b.size, b.across * b.size, stretches);
    if (b.across == 1) return runs_ahead(b.start, depth, columns * b.size, b.deep * b.size, stretches);
    return (lookahead){0};
}

static void TYPED(alone)(const product *p, char *workspace) {
    REAL *spare = (REAL *)workspace, *panels = spare + p->block.rows * p->block.depth;
#ifdef HAS_RESTING
    if (p->b.weights && p->rows <= 3 && p->rows * p->depth <= PRESK_WORKSPACE / (int)sizeof(REAL) &&
        resting_rows(p, spare))
        return;
#endif
    product widened;
    int64_t left_bytes = p->rows * p->depth * (int64_t)sizeof(REAL);
    if (p->packed && p->a.dtype != WIDE && p->a.deep == 1 && left_bytes <= PRESK_WORKSPACE) {
        /* No panels need the workspace, so a is widened once and not for each block of columns. */
        TYPED(widen_rows)(spare, p->a, p->rows, p->depth);
        widened = *p, widened.a = dense_factor(workspace, p->depth, 1, WIDE);
        p = &widened;
    }
    int rests = p->b.weights && p->b.weights->dtype == WIDE;
    int few = p->rows <= MR && !p->packed && !rests;
    int64_t done = 0;
    if (few && p->depth && p->b.dtype == WIDE) {
        int plain_row = p->rows == 1 && p->a.dtype == WIDE && p->a.deep == 1 && p->c_column == 1;
        if (p->b.across == 1) done = TYPED(stream)(p, spare);
        else if (p->b.deep == 1 && plain_row) done = TYPED(dots)(p);
    }
    int64_t deepest = p->depth ? parts_of(p->depth, parts_of(p->depth, p->block.depth)) : 1;
    if (few) deepest = FEW_DEPTH;
    int64_t room = p->block.columns * p->block.depth / deepest / NR * NR;
    int64_t unit = rests && NR < PRESK_PANEL ? PRESK_PANEL : NR;
    int64_t widest = few ? NR : part_length(p->columns, parts_of(p->columns, room), unit);
    if (rests && p->rows <= CACHED_ROWS && p->a.dtype == WIDE && p->a.deep == 1) widest = unit;
    for (int64_t j = done; j < p->columns; j += widest) {
        int64_t columns = least(widest, p->columns - j);
        for (int64_t k = 0; k < p->depth || k == 0; k += deepest) {
            TYPED(operands) x = {.b = panels, .b_deep = NR, .depth = least(deepest, p->depth - k),
                                 .resumes = p->resumes || k > 0};
            int64_t length = p->packed ? p->b.across : x.depth;
            if (p->packed) x.b = (const REAL *)p->b.start + j * length + k * NR;
            else if (rests) {
                presk_place at = presk_weight_place(p->b.weights, (intptr_t)moved(p->b, j, k).start);
                x.b = (const REAL *)at.words + at.k * PRESK_PANEL;
                x.b_deep = PRESK_PANEL, x.resting = p->b.weights->panel_words;
            } else TYPED(pack_columns)(panels, length, moved(p->b, j, k), columns, x.depth);
            int ends = k + deepest >= p->depth;
            int64_t next_j = ends ? j + widest : j, next_k = ends ? 0 : k + deepest;
            lookahead ahead = TYPED(block_ahead)(
                p, next_j, next_k, least(widest, p->columns - next_j), least(deepest, p->depth - next_k),
                parts_of(p->rows, MR) * parts_of(columns, NR) * parts_of(x.depth, STRETCH));
            if (!few && (ahead.lines || p->rows * p->depth > CACHED_LEFT)) x.ahead = &ahead;
            REAL *c = (REAL *)p->c + j * p->c_column;
            TYPED(block)(p, x, moved(p->a, 0, k), c, columns, length * NR, spare);
        }
    }
}

typedef struct {
    const product *whole;
    presk_team *team;
    int64_t rows, columns, across;
} TYPED(division);

static void TYPED(share)(void *context, int64_t task, int64_t worker) {
    const TYPED(division) *d = context;
    product p = *d->whole;
    int64_t i = task / d->across * d->rows, j = task % d->across * d->columns;
    p.rows = least(d->rows, p.rows - i), p.columns = least(d->columns, p.columns - j);
    p.a = moved(p.a, i, 0), p.b = moved(p.b, j, 0);
    p.c += (i * p.c_row + j * p.c_column) * (int64_t)sizeof(REAL);
    if (p.rows > 0 && p.columns > 0) TYPED(alone)(&p, d->team->memory + worker * d->team->bytes);
}

/* Tasks divide c and never k. Each packs its own columns of b, so tasks are as tall as they can be. */
static void TYPED(together)(const product *p, presk_team *team) {
    int64_t threads = team->threads, down = parts_of(p->rows, 2048), across = parts_of(p->columns, 2 * NC);
    int64_t unit = p->b.weights && NR < PRESK_PANEL ? PRESK_PANEL : NR;
    if (p->rows <= MR) across = threads;
    while (down * across % threads) {
        if (p->rows / down > p->columns / across) down++;
        else across++;
    }
    TYPED(division) d = {p, team, part_length(p->rows, down, MR), part_length(p->columns, across, unit), across};
    presk_parallel_for(team, down * across, TYPED(share), &d);
}

static cache_block TYPED(block_of)(const presk_call *call) {
    int64_t stated = call->flags >> PRESK_BLOCKS_BIT;
    if (!stated) return (cache_block){MC, KC, NC};
    return (cache_block){stated & 0xFFFF, stated >> 16 & 0xFFFF, stated >> 32};
}

#include "scattered.h"
#include "grouped.h"

/* The operands are c, a and b, and the axes rows, columns and depth. Further axes lie outside
 * those, and one along which c stays put is summed. */
static void TYPED(call_product)(const presk_call *call) {
    int64_t rank = call->rank, size = sizeof(REAL), position[PRESK_MAX_RANK];
    const int64_t *n = call->n, *c = call->s, *a = c + rank + 1, *b = a + rank + 1;
    int packed = (call->flags & PRESK_PACKED) != 0;
    cache_block block = TYPED(block_of)(call);
    product first = {n[0], n[1], n[2],
                     dense_factor(call->p[1], a[0], a[2], dtype_at(call, PRESK_LEFT_BIT)),
                     right_factor(call, 2, b + 1, WIDE),
                     call->p[0], c[0], c[1], (call->flags & PRESK_RESUMES) != 0, packed, block};
    if (!n[0] || !n[1]) return;
    if (packed) first.b.start += call->skipped * NR * size;
    for (int64_t axis = 3; axis < rank; axis++) {
        position[axis] = 0;
        if (!n[axis] && c[axis]) return;
        if (!n[axis]) first.depth = 0;
    }
    if (first.depth && is_scattered(call)) {
        TYPED(scattered)(call);
        return;
    }
    for (int64_t axis = 3; axis >= 3;) {
        product p = first;
        for (axis = 3; axis < rank; axis++) {
            p.a.start += position[axis] * a[axis] * p.a.size;
            p.b.start += position[axis] * b[axis] * p.b.size;
            p.c += position[axis] * c[axis] * size;
            p.resumes |= position[axis] && !c[axis];
        }
        if (p.columns < W / 2 && p.rows > p.columns && !packed && !p.b.weights) {
            /* The vectors lie along the columns, so a thin result is computed as its transpose. */
            p = (product){p.columns, p.rows, p.depth, p.b, p.a, p.c, p.c_column, p.c_row, p.resumes, 0, block};
        }
        if (call->team) TYPED(together)(&p, call->team);
        else TYPED(alone)(&p, call->workspace);
        for (axis = rank - 1; axis >= 3 && ++position[axis] >= n[axis]; axis--) position[axis] = 0;
    }
}

static void TYPED(pack_share)(void *context, int64_t task, int64_t worker) {
    const presk_call *call = context;
    int64_t columns = call->n[0], depth = call->n[1], j = task * NC;
    factor b = right_factor(call, 1, call->s + 3, WIDE);
    (void)worker;
    TYPED(pack_columns)((REAL *)call->p[0] + j * depth, depth, moved(b, j, 0), least(NC, columns - j), depth);
}

/* The operands are the panels and b, and the axes columns and depth. */
static void TYPED(call_pack)(const presk_call *call) {
    int64_t tasks = parts_of(call->n[0], NC);
    if (call->team) presk_parallel_for(call->team, tasks, TYPED(pack_share), (void *)call);
    else for (int64_t task = 0; task < tasks; task++) TYPED(pack_share)((void *)call, task, 0);
}

#undef SQUARE
#undef TILES
#undef TILE
#undef MC
#undef NC
#undef KC
#undef NR
#undef W
#undef FMA
#undef TYPED
#undef FOR_TYPE
#undef WIDE
#undef REAL
