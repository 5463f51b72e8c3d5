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
/* Many rows are read anew for each block of b. With AVX-512 comes a second cache for larger ones. */
#define TALL_KC (VECTOR_BYTES == 64 ? KC * 4 / 3 : KC)
#define TALL_NC (VECTOR_BYTES == 64 ? NC * 4 / 3 : NC)

/* No may_alias here: with it gcc stores every accumulator on every iteration. */
typedef REAL TYPED(vector) __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(REAL))));

/* Only f32 products have narrow operands. */
#define FOR_TYPE(dtype, ...) PRESK_SPECIALIZE(WIDE == PRESK_F32 ? (dtype) : WIDE, WIDE, __VA_ARGS__)

#include "panels.h"
#include "tiles.h"
#include "thin.h"
#include "batches.h"
#if defined(HAS_RESTING) && defined(PRESK_AVX512)
#define HAS_PAIRS
#include "pairs.h"
#endif

/* Whether the tiles do best to read both operands where they lie: b is small, or one dense panel. */
PRESK_INLINE int TYPED(is_direct)(const product *p) {
    if (p->a.dtype != WIDE || p->b.dtype != WIDE || !(p->packed || p->b.across == 1)) return 0;
    if (p->columns <= NR && (p->packed || p->b.deep <= NR || p->rows <= MR)) return 1;
    if (p->depth * p->columns * (int64_t)sizeof(REAL) > SMALL_RIGHT) return 0;
    return p->columns <= NR || p->rows * p->columns <= CACHED_LEFT;
}

PRESK_INLINE void TYPED(direct)(const product *p) {
    int64_t deepest = p->depth;
    if (deepest > KC && p->rows > MR) deepest = p->a.deep == 1 ? CACHED_RIGHT / (int64_t)sizeof(REAL) / p->columns : KC;
    TYPED(operands) x = {.a_row = p->a.across, .a_deep = p->a.deep, .b_deep = p->packed ? NR : p->b.deep};
    if (p->rows * p->columns > CACHED_LEFT) x.next = MR * p->c_row;
    x.streams = p->rows <= 2 * TALLEST && p->columns <= W && p->depth > 2 * KC;
    int64_t k = 0;
    do {
        x.a = (const REAL *)p->a.start + k * x.a_deep, x.depth = least(deepest, p->depth - k), x.resumes = p->resumes || k > 0;
        for (int64_t j = 0; j < p->columns; j += NR) {
            x.b = (const REAL *)p->b.start + j * p->b.across + k * x.b_deep;
            TYPED(one_panel)(TYPED(stacks), &x, p, (REAL *)p->c + j * p->c_column, p->rows, least(NR, p->columns - j));
        }
    } while ((k += deepest) < p->depth);
}

/* All the rows against one block of b, which `x` describes. Its panels start `panel` elements apart. */
static void TYPED(block)(const product *p, TYPED(operands) x, factor a, REAL *c, int64_t columns, int64_t panel,
                         REAL *spare) {
    const int in_place = a.dtype == WIDE && (a.deep == 1 || columns <= 4 * NR);
    const int64_t whole = p->c_column == 1 ? columns - columns % NR : 0;
    const REAL *b = x.b;
#define PANEL(j) (b + (x.resting ? (j) / PRESK_PANEL * x.resting + (j) % PRESK_PANEL : (j) / NR * panel))
    for (int64_t top = 0; top < p->rows; top += p->block.rows, c += p->block.rows * p->c_row) {
        const int64_t rows = least(p->block.rows, p->rows - top);
        const REAL *first = in_place ? (const REAL *)moved(a, top, 0).start : spare;
        x.a_row = in_place ? a.across : x.depth, x.a_deep = in_place ? a.deep : 1;
        if (!in_place) TYPED(copy_lines)(spare, x.depth, moved(a, top, 0), rows, x.depth);
        for (int64_t i = 0; i < rows; i += MR) {
            for (int64_t j = 0; j < whole; j += NR) {
                x.a = first + i * x.a_row, x.b = PANEL(j), x.next = j + NR < whole ? NR : MR * p->c_row - j;
                TYPED(tiles)[least(MR, rows - i) - 1](&x, c + i * p->c_row + j, p->c_row);
            }
        }
        for (int64_t j = whole; j < columns; j += NR) {
            x.a = first, x.b = PANEL(j), x.next = MR * p->c_row;
            TYPED(one_panel)(TYPED(stacks), &x, p, c + j * p->c_column, rows, least(NR, columns - j));
        }
    }
#undef PANEL
}

/* The block of b from column j and depth k on, while one of so many stretches is computed. */
static lookahead TYPED(block_ahead)(const product *p, int64_t j, int64_t k, int64_t columns, int64_t depth,
                                    int64_t stretches) {
    if (!p->packed || columns <= 0) return factor_ahead(moved(p->b, j, k), columns, depth, stretches);
    return runs_ahead((const REAL *)p->b.start + j * p->b.across + k * NR, parts_of(columns, NR),
                      depth * NR * p->b.size, p->b.across * NR * p->b.size, stretches);
}

/* The columns from `done` on, a block of b at a time. */
static void TYPED(blocked)(const product *p, int64_t done, char *workspace) {
    REAL *spare = (REAL *)workspace, *panels = spare + p->block.rows * p->block.depth;
    product widened;
    int64_t left_bytes = p->rows * p->depth * (int64_t)sizeof(REAL);
    if (p->packed && p->a.dtype != WIDE && p->a.deep == 1 && left_bytes <= PRESK_WORKSPACE) {
        /* No panels need the workspace, so a is widened once and not for each block of columns. */
        TYPED(copy_lines)(spare, p->depth, p->a, p->rows, p->depth);
        widened = *p, widened.a = dense_factor(workspace, p->depth, 1, WIDE);
        p = &widened;
    }
    int rests = p->b.weights && p->b.weights->dtype == WIDE;
    int few = p->rows <= MR && !p->packed && !rests;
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

static void TYPED(alone)(const product *p, char *workspace) {
#ifdef HAS_RESTING
    if (p->b.weights && p->rows <= 3 && p->rows * p->depth <= PRESK_WORKSPACE / (int)sizeof(REAL) &&
        resting_rows(p, (REAL *)workspace))
        return;
#endif
    /* Other blocks than its own are a plan's, and are kept to. */
    const int is_free = p->block.rows == MC && p->block.depth == KC && p->block.columns == NC;
#ifdef HAS_PAIRS
    if ((is_free || p->packed == IN_PAIRS) && paired(p, (REAL *)workspace)) return;
#endif
    if (is_free && TYPED(is_direct)(p)) {
        TYPED(direct)(p);
        return;
    }
    int64_t done = is_free || p->rows <= MR ? TYPED(thin)(*p, (REAL *)workspace) : 0;
    product own = *p;
    if (is_free && p->rows > CACHED_ROWS) own.block.depth = TALL_KC, own.block.columns = TALL_NC;
    if (done < p->columns) TYPED(blocked)(&own, done, workspace);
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
    int64_t threads = team->threads, down = parts_of(p->rows, 2048), across = parts_of(p->columns, 2 * TALL_NC);
    int64_t unit = p->b.weights && NR < PRESK_PANEL ? PRESK_PANEL : NR;
    if (p->rows <= THIN_ROWS && p->columns > unit) across = threads;
    while (down * across % threads) {
        if (p->rows / down > p->columns / across) down++;
        else across++;
    }
    TYPED(division) d = {p, team, part_length(p->rows, down, MR), part_length(p->columns, across, unit), across};
    presk_parallel_for(team, down * across, TYPED(share), &d);
}

static cache_block TYPED(block_of)(const presk_call *call) {
    int64_t stated = (call->flags & ((INT64_C(1) << PRESK_PAIRED_BIT) - 1)) >> PRESK_BLOCKS_BIT;
    if (!stated) return (cache_block){MC, KC, NC};
    return (cache_block){stated & 0xFFFF, stated >> 16 & 0xFFFF, stated >> 32};
}

#include "scattered.h"
#include "grouped.h"

/* The vectors lie along the columns, so a result with few of them may be computed as its transpose. */
static int TYPED(is_better_turned)(const product *p) {
    if (p->packed || p->b.weights || p->rows <= p->columns || p->rows <= TALLEST) return 0;
    if (p->a.across == 1 && p->a.dtype == WIDE && p->rows > 2 * NR && p->depth > KC) return p->columns <= THIN_ROWS;
    return p->columns == 1 || (p->columns < W / 2 && p->depth > 8 * p->columns);
}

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
#ifdef HAS_PAIRS
    if (packed && packs_pairs(call, first.b.across)) first.packed = IN_PAIRS;
#endif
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
    if (rank == 4 && c[3] && !call->team && TYPED(is_tiny)(&first, n[3])) {
        TYPED(across_batch)(first, n[3], (const int64_t[]){c[3], a[3], b[3]}, (REAL *)call->workspace);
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
        if (TYPED(is_better_turned)(&p))
            p = (product){p.columns, p.rows, p.depth, p.b, p.a, p.c, p.c_column, p.c_row, p.resumes, UNPACKED, block};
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
#ifdef HAS_PAIRS
    if (packs_pairs(call, depth)) {
        pack_paired_columns((REAL *)call->p[0] + j * depth, moved(b, j, 0), least(NC, columns - j), depth);
        return;
    }
#endif
    TYPED(pack_columns)((REAL *)call->p[0] + j * depth, depth, moved(b, j, 0), least(NC, columns - j), depth);
}

/* The operands are the panels and b, and the axes columns and depth. */
static void TYPED(call_pack)(const presk_call *call) {
    int64_t tasks = parts_of(call->n[0], NC);
    if (call->team) presk_parallel_for(call->team, tasks, TYPED(pack_share), (void *)call);
    else for (int64_t task = 0; task < tasks; task++) TYPED(pack_share)((void *)call, task, 0);
}

#undef TALL_NC
#undef TALL_KC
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
