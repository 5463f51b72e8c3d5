/* A product whose rows, columns or depth are several short axes that do not adjoin, as in a
 * convolution. Each block lists the offsets of its lines, and packing reads the operands through
 * those lists, where they lie. Included by product.h. */
#ifndef PRESK_SCATTERED_H
#define PRESK_SCATTERED_H
enum { ROWS, COLUMNS, DEPTH };

/* Which of the three an axis of the call belongs to, or -1 if it moves every operand. */
static inline int group_of(const presk_call *call, int64_t axis) {
    const int64_t *s = call->s + axis, apart = call->rank + 1;
    return axis < 3 ? (int)axis : !s[0] ? DEPTH : !s[2 * apart] ? ROWS : !s[apart] ? COLUMNS : -1;
}

/* Whether the innermost axes alone would make products too small to be worth their packing. */
static inline int is_scattered(const presk_call *call) {
    static const int64_t enough[] = {48, 96, 48};
    int found = 0;
    if (call->flags & (PRESK_PACKED | PRESK_RESTING)) return 0;
    for (int64_t axis = 3; axis < call->rank; axis++) {
        int group = group_of(call, axis);
        if (group < 0) return 0;
        found |= call->n[axis] > 1 && call->n[group] < enough[group];
    }
    return found;
}

static inline int64_t lines_of(const presk_call *call, int group) {
    int64_t count = 1;
    for (int64_t axis = 0; axis < call->rank; axis++)
        if (group_of(call, axis) == group) count *= call->n[axis];
    return count;
}

/* An operand's offsets at `count` lines of a group from `first` on, in row-major order. */
static void list_offsets(int64_t *to, const presk_call *call, int operand, int group, int64_t first,
                         int64_t count) {
    const int64_t *s = call->s + operand * (call->rank + 1), inner = call->n[group];
    for (int64_t done = 0, position = first % inner; done < count; position = 0) {
        int64_t start = 0, rest = (first + done) / inner;
        for (int64_t axis = call->rank - 1; axis >= 3; axis--)
            if (group_of(call, axis) == group) start += rest % call->n[axis] * s[axis], rest /= call->n[axis];
        for (; position < inner && done < count; position++) to[done++] = start + position * s[group];
    }
}

static inline int is_evenly_spaced(const int64_t *offsets, int64_t count, int64_t step) {
    for (int64_t i = 1; i < count; i++)
        if (offsets[i] != offsets[0] + i * step) return 0;
    return 1;
}

typedef struct {
    const presk_call *call;
    int64_t lines[3], rows, columns, across;
} scattering;
#endif

/* The largest block. Its three operands fill the workspace. */
#define MOST_ROWS (2048 / (int)sizeof(REAL))
#define MOST_COLUMNS (240 / NR * NR)
#define MOST_DEPTH (1536 / (int)sizeof(REAL))
#define COPIED_ROWS 96

/* `columns` is filled up to whole panels. */
PRESK_INLINE void TYPED(gather_panels)(presk_dtype dtype, REAL *restrict to, const char *b, const int64_t *columns,
                                       int64_t width, const int64_t *deep, int64_t depth) {
    for (int64_t j = 0; j < width; j += W) {
        REAL *line = to + j / NR * NR * depth + j % NR;
        int64_t own[W];
        EACH(lane, W) own[lane] = columns[j + lane];
        if (dtype == WIDE && is_evenly_spaced(own, W, 1))
            for (int64_t k = 0; k < depth; k++, line += NR)
                *(TYPED(vector) *)line = *(const TYPED(vector) *)((const REAL *)b + own[0] + deep[k]);
        else
            for (int64_t k = 0; k < depth; k++, line += NR)
                EACH(lane, W) line[lane] = TYPED(at)(dtype, b, own[lane] + deep[k]);
    }
}

PRESK_INLINE void TYPED(gather_rows)(presk_dtype dtype, REAL *restrict to, const char *a, const int64_t *rows,
                                     int64_t count, const int64_t *deep, int64_t depth) {
    for (int64_t i = 0; i < count; i++)
        for (int64_t k = 0; k < depth; k++) to[i * depth + k] = TYPED(at)(dtype, a, rows[i] + deep[k]);
}

/* Adds one block of the depth, whose panels `p` has, to its rows of c. */
static void TYPED(gathered_rows)(product p, const presk_call *call, const int64_t *rows, const int64_t *deep,
                                 REAL *spare) {
    presk_dtype dtype = dtype_at(call, PRESK_LEFT_BIT);
    int64_t all = p.rows, step = all > 1 ? rows[1] - rows[0] : 0;
    if (dtype == WIDE && is_evenly_spaced(deep, p.depth, 1) && is_evenly_spaced(rows, all, step)) {
        p.a = dense_factor(call->p[1] + (rows[0] + deep[0]) * (int64_t)sizeof(REAL), step, 1, WIDE);
        TYPED(alone)(&p, (char *)spare);
        return;
    }
    p.a = dense_factor(spare, p.depth, 1, WIDE);
    for (int64_t first = 0; first < all; first += COPIED_ROWS) {
        p.rows = least(COPIED_ROWS, all - first);
        FOR_TYPE(dtype, TYPED(gather_rows), spare, call->p[1], rows + first, p.rows, deep, p.depth);
        TYPED(alone)(&p, (char *)spare);
        p.c += p.rows * p.c_row * (int64_t)sizeof(REAL);
    }
}

static void TYPED(scattered_share)(void *context, int64_t task, int64_t worker) {
    const scattering *d = context;
    const presk_call *call = d->call;
    REAL *spare = (REAL *)(call->team ? call->team->memory + worker * call->team->bytes : call->workspace);
    REAL *panels = spare + COPIED_ROWS * MOST_DEPTH, *dense = panels + MOST_DEPTH * MOST_COLUMNS;
    int64_t first_row = task / d->across * d->rows, first_column = task % d->across * d->columns;
    int64_t rows = least(d->rows, d->lines[ROWS] - first_row);
    int64_t columns = least(d->columns, d->lines[COLUMNS] - first_column), width = parts_of(columns, NR) * NR;
    int64_t a_rows[MOST_ROWS], c_rows[MOST_ROWS], b_columns[MOST_COLUMNS], c_columns[MOST_COLUMNS];
    int64_t a_deep[MOST_DEPTH], b_deep[MOST_DEPTH];
    if (rows <= 0 || columns <= 0) return;
    list_offsets(a_rows, call, 1, ROWS, first_row, rows);
    list_offsets(c_rows, call, 0, ROWS, first_row, rows);
    list_offsets(b_columns, call, 2, COLUMNS, first_column, columns);
    list_offsets(c_columns, call, 0, COLUMNS, first_column, columns);
    for (int64_t j = columns; j < width; j++) b_columns[j] = b_columns[0];

    REAL *c = (REAL *)call->p[0];
    int resumes = (call->flags & PRESK_RESUMES) != 0;
    int64_t step = rows > 1 ? c_rows[1] - c_rows[0] : 0;
    int in_place = is_evenly_spaced(c_columns, columns, 1) && is_evenly_spaced(c_rows, rows, step);
    product p = {.rows = rows, .columns = in_place ? columns : width, .c_column = 1, .packed = 1,
                 .block = TYPED(block_of)(call)};
    p.c = (char *)(in_place ? c + c_rows[0] + c_columns[0] : dense), p.c_row = in_place ? step : width;
    for (int64_t i = 0; resumes && !in_place && i < rows; i++)
        for (int64_t j = 0; j < width; j++) dense[i * width + j] = j < columns ? c[c_rows[i] + c_columns[j]] : 0;

    int64_t depth = d->lines[DEPTH], deepest = parts_of(depth, parts_of(depth, MOST_DEPTH));
    for (int64_t k = 0; k < depth; k += deepest) {
        p.depth = least(deepest, depth - k), p.resumes = resumes || k > 0;
        p.b = dense_factor(panels, p.depth, 1, WIDE);
        list_offsets(a_deep, call, 1, DEPTH, k, p.depth);
        list_offsets(b_deep, call, 2, DEPTH, k, p.depth);
        FOR_TYPE(dtype_at(call, PRESK_RIGHT_BIT), TYPED(gather_panels), panels, call->p[2], b_columns, width, b_deep, p.depth);
        TYPED(gathered_rows)(p, call, a_rows, a_deep, spare);
    }
    for (int64_t i = 0; !in_place && i < rows; i++)
        for (int64_t j = 0; j < columns; j++) c[c_rows[i] + c_columns[j]] = dense[i * width + j];
}

/* No extent is 0. Tasks divide c, and are as tall as they can be, since each packs its own panels. */
static void TYPED(scattered)(const presk_call *call) {
    scattering d = {call, {lines_of(call, ROWS), lines_of(call, COLUMNS), lines_of(call, DEPTH)}, 0, 0, 0};
    int64_t threads = call->team ? call->team->threads : 1, down = parts_of(d.lines[ROWS], MOST_ROWS);
    d.across = parts_of(d.lines[COLUMNS], MOST_COLUMNS);
    while (down * d.across % threads) {
        if (d.lines[ROWS] / down > 4 * d.lines[COLUMNS] / d.across) down++;
        else d.across++;
    }
    d.rows = parts_of(d.lines[ROWS], down), d.columns = part_length(d.lines[COLUMNS], d.across, NR);
    if (call->team) presk_parallel_for(call->team, down * d.across, TYPED(scattered_share), &d);
    else for (int64_t task = 0; task < down * d.across; task++) TYPED(scattered_share)(&d, task, 0);
}

#undef COPIED_ROWS
#undef MOST_DEPTH
#undef MOST_COLUMNS
#undef MOST_ROWS
