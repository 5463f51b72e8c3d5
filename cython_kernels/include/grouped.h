/* Products with a table of matrices, of which an index chooses one for each line. The lines are
 * sorted by their index, and keep their order otherwise, so no bit changes. Included by product.h.
 *
 *   c[r, j] = sum over k of a[r, k] * b[index[r], k, j]       The lines are the rows.
 *   c[index[k], i, j] += a[k, i] * b[k, j]                    PRESK_SCATTERS: they are the depth.
 *
 * The operands are c, a, b and the index, and the axes rows, columns and depth. Further axes lie
 * outside those, and the last stride walks the table. */
#ifndef PRESK_GROUPED_H
#define PRESK_GROUPED_H
/* So many lines are sorted at a time, and so many of them are copied for one product. */
enum { SORTED_LINES = 16384, COPIED_LINES = 96, INDEX = 3 };

/* It lies at the end of the caller's workspace. */
typedef struct {
    int64_t keys[SORTED_LINES];
    int32_t order[SORTED_LINES], starts[SORTED_LINES + 1];
} sorted_lines;

/* A task takes one run of `starts`, and one of `parts` of the columns or, if it scatters, the rows. */
typedef struct {
    const presk_call *call;
    sorted_lines *lines;
    char *p[INDEX + 1];
    int64_t first, depth, parts, part;
    int resumes;
} grouping;

static inline const int64_t *strides_of(const presk_call *call, int operand) {
    return call->s + operand * (call->rank + 1);
}

/* Whether a further axis counts lines. The others are taken one position after another. */
static inline int has_lines(const presk_call *call, int64_t axis) {
    int stays = !call->s[axis];
    return call->flags & PRESK_SCATTERS ? stays : !stays && !strides_of(call, 2)[axis];
}

static inline int64_t offset_of_line(const presk_call *call, int operand, int64_t line) {
    const int64_t *s = strides_of(call, operand);
    int64_t inner = call->flags & PRESK_SCATTERS ? DEPTH : ROWS, offset = line % call->n[inner] * s[inner];
    line /= call->n[inner];
    for (int64_t axis = call->rank - 1; line; axis--)
        if (has_lines(call, axis)) offset += line % call->n[axis] * s[axis], line /= call->n[axis];
    return offset;
}

/* A radix sort. Returns the number of runs, which have one key and at most `longest` lines. */
static int64_t sort_lines(const grouping *g, int64_t count, int64_t longest) {
    sorted_lines *x = g->lines;
    int64_t bits = 0, runs = 0;
    for (int32_t k = 0; k < count; k++) {
        /* A product without terms may have no index to read. */
        x->keys[k] = g->depth ? ((const int64_t *)g->p[INDEX])[offset_of_line(g->call, INDEX, g->first + k)] : 0;
        bits |= x->keys[k], x->order[k] = k;
    }
    for (int shift = 0; shift < 64 && bits >> shift; shift += 8) {
        int32_t next[257] = {0};
        for (int64_t k = 0; k < count; k++) next[(x->keys[k] >> shift & 255) + 1]++;
        for (int digit = 0; digit < 256; digit++) next[digit + 1] += next[digit];
        for (int64_t k = 0; k < count; k++) x->starts[next[x->keys[x->order[k]] >> shift & 255]++] = x->order[k];
        memcpy(x->order, x->starts, (size_t)count * sizeof(int32_t));
    }
    for (int64_t first = 0, end = 0; first < count; first = end) {
        while (end < count && x->keys[x->order[end]] == x->keys[x->order[first]]) end++;
        int64_t each = part_length(end - first, parts_of(end - first, longest), MR);
        for (; first < end; first += each) x->starts[runs++] = (int32_t)first;
    }
    x->starts[runs] = (int32_t)count;
    return runs;
}
#endif

/* A workspace has what `alone` needs, two copies of lines, and the sorted lines. */
#define COPIES(workspace) ((REAL *)(workspace) + (MC + NC) * KC)
_Static_assert((MC + NC + 2 * COPIED_LINES) * KC * sizeof(REAL) + sizeof(sorted_lines) <= PRESK_WORKSPACE, "room");

PRESK_INLINE void TYPED(copy_as)(presk_dtype dtype, REAL *restrict to, const char *from, int64_t at, int64_t step,
                                 int64_t count) {
    if (step == 1) for (int64_t j = 0; j < count; j++) to[j] = TYPED(at)(dtype, from, at + j);
    else for (int64_t j = 0; j < count; j++) to[j] = TYPED(at)(dtype, from, at + j * step);
}

/* So many elements of an operand's line, from `first` on along an axis. */
static void TYPED(copy_line)(REAL *to, const grouping *g, int operand, int64_t line, int axis, int64_t first,
                             int64_t count) {
    const presk_call *call = g->call;
    presk_dtype dtype = operand ? dtype_at(call, operand == 1 ? PRESK_LEFT_BIT : PRESK_RIGHT_BIT) : WIDE;
    int64_t step = strides_of(call, operand)[axis], at = offset_of_line(call, operand, g->first + line) + first * step;
    if (dtype == WIDE) TYPED(copy_as)(WIDE, to, g->p[operand], at, step, count);
    else PRESK_SPECIALIZE(dtype, PRESK_F32, TYPED(copy_as), to, g->p[operand], at, step, count);
}

static void TYPED(gathered_share)(void *context, int64_t task, int64_t worker) {
    const grouping *g = context;
    const presk_call *call = g->call;
    const int32_t *run = g->lines->starts + task / g->parts, *lines = g->lines->order + run[0];
    const int64_t *s = strides_of(call, 2), rows = run[1] - run[0], step = call->s[COLUMNS];
    char *workspace = workspace_of(call, worker);
    REAL *a = COPIES(workspace), *c = a + COPIED_LINES * KC;
    factor b = dense_factor(g->p[2], s[COLUMNS], s[DEPTH], dtype_at(call, PRESK_RIGHT_BIT));
    b.start += g->lines->keys[lines[0]] * s[call->rank] * b.size;

    int64_t first = task % g->parts * g->part, end = least(first + g->part, call->n[COLUMNS]);
    for (int64_t j = first; j < end; j += KC) {
        int64_t columns = least(KC, end - j);
        for (int64_t i = 0; g->resumes && i < rows; i++) TYPED(copy_line)(c + i * columns, g, 0, lines[i], COLUMNS, j, columns);
        for (int64_t k = 0; k < g->depth || k == 0; k += KC) {
            int64_t depth = least(KC, g->depth - k);
            for (int64_t i = 0; i < rows; i++) TYPED(copy_line)(a + i * depth, g, 1, lines[i], DEPTH, k, depth);
            product p = {rows, columns, depth, dense_factor(a, depth, 1, WIDE), moved(b, j, k),
                         (char *)c, columns, 1, g->resumes || k > 0, 0, {MC, KC, NC}};
            TYPED(alone)(&p, workspace);
        }
        for (int64_t i = 0; i < rows; i++) {
            REAL *to = (REAL *)g->p[0] + offset_of_line(call, 0, g->first + lines[i]) + j * step;
            if (step == 1) memcpy(to, c + i * columns, (size_t)columns * sizeof(REAL));
            else for (int64_t x = 0; x < columns; x++) to[x * step] = c[i * columns + x];
        }
    }
}

/* A scatter adds terms that have been rounded, so nothing is fused. */
PRESK_INLINE void TYPED(outer_sums)(const TYPED(operands) * x, REAL *c, int64_t c_row) {
    TYPED(vector) sums[MR][NV];
    const REAL *a = x->a, *b = x->b;
    int64_t a_deep = x->a_deep, b_deep = x->b_deep;
    EACH(i, MR) EACH(j, NV) sums[i][j] = (TYPED(vector)){0};
    if (x->resumes) EACH(i, MR) EACH(j, NV) sums[i][j] = *(TYPED(vector) *)(c + i * c_row + j * W);
    for (int64_t k = x->depth; k > 0; k--, a += a_deep, b += b_deep)
        EACH(i, MR) EACH(j, NV) sums[i][j] += a[i] * ((const TYPED(vector) *)b)[j];
    EACH(i, MR) EACH(j, NV) *(TYPED(vector) *)(c + i * c_row + j * W) = sums[i][j];
}

/* The same with terms of a narrower type than the sums'. */
PRESK_INLINE void TYPED(narrow_sums)(presk_dtype dtype, const TYPED(operands) * x, REAL *c, int64_t c_row) {
    for (int i = 0; i < MR; i++, c += c_row) {
        REAL sums[NR];
        for (int j = 0; j < NR; j++) sums[j] = x->resumes ? c[j] : 0;
        for (int64_t k = 0; k < x->depth; k++) {
            const float a = (float)x->a[k * x->a_deep + i];
            const REAL *b = x->b + k * x->b_deep;
            _Pragma("GCC unroll 1") for (int j = 0; j < NR; j++) sums[j] += presk_rounded(dtype, a * (float)b[j]);
        }
        memcpy(c, sums, sizeof sums);
    }
}

static void TYPED(outer_tile)(const presk_call *call, const TYPED(operands) * x, REAL *c, int64_t rows, int64_t columns) {
    const int64_t *s = call->s;
    int is_whole = rows == MR && columns == NR && s[COLUMNS] == 1;
    REAL whole[MR * NR];
    for (int64_t i = 0; !is_whole && x->resumes && i < MR; i++)
        for (int64_t j = 0; j < NR; j++) whole[i * NR + j] = i < rows && j < columns ? c[i * s[ROWS] + j * s[COLUMNS]] : 0;
    REAL *to = is_whole ? c : whole;
    presk_dtype terms = dtype_at(call, PRESK_TERMS_BIT);
    if (terms == WIDE) TYPED(outer_sums)(x, to, is_whole ? s[ROWS] : NR);
    else PRESK_SPECIALIZE(terms, PRESK_F32, TYPED(narrow_sums), x, to, is_whole ? s[ROWS] : NR);
    for (int64_t i = 0; !is_whole && i < rows; i++)
        for (int64_t j = 0; j < columns; j++) c[i * s[ROWS] + j * s[COLUMNS]] = whole[i * NR + j];
}

static void TYPED(scattering_share)(void *context, int64_t task, int64_t worker) {
    const grouping *g = context;
    const presk_call *call = g->call;
    const int32_t *run = g->lines->starts + task / g->parts, *lines = g->lines->order + run[0];
    const int64_t *s = call->s, terms = run[1] - run[0], top = task % g->parts * g->part;
    const int64_t rows = least(g->part, call->n[ROWS] - top), height = parts_of(rows, MR) * MR;
    REAL *a = COPIES(workspace_of(call, worker)), *b = a + COPIED_LINES * KC;
    REAL *c = (REAL *)g->p[0] + g->lines->keys[lines[0]] * s[call->rank] + top * s[ROWS];
    int64_t each = parts_of(terms, parts_of(terms, COPIED_LINES));
    for (int64_t left = 0; left < call->n[COLUMNS]; left += KC) {
        int64_t columns = least(KC, call->n[COLUMNS] - left), width = parts_of(columns, NR) * NR;
        for (int64_t done = 0; done < terms; done += each) {
            TYPED(operands) x = {.a_deep = height, .b_deep = width, .depth = least(each, terms - done),
                                 .resumes = g->resumes || done > 0};
            for (int64_t k = 0; k < x.depth; k++) {
                TYPED(copy_line)(a + k * height, g, 1, lines[done + k], ROWS, top, rows);
                TYPED(copy_line)(b + k * width, g, 2, lines[done + k], COLUMNS, left, columns);
                for (int64_t i = rows; i < height; i++) a[k * height + i] = 0;
                for (int64_t j = columns; j < width; j++) b[k * width + j] = 0;
            }
            for (int64_t i = 0; i < rows; i += MR)
                for (int64_t j = 0; j < columns; j += NR) {
                    x.a = a + i, x.b = b + j;
                    TYPED(outer_tile)(call, &x, c + i * s[ROWS] + (left + j) * s[COLUMNS], least(MR, rows - i),
                                      least(NR, columns - j));
                }
        }
    }
}

/* The matrices that none of these runs adds to. */
static void TYPED(clear_others)(const grouping *g, int64_t runs) {
    const int64_t *n = g->call->n, *s = g->call->s, rank = g->call->rank;
    for (int64_t key = 0, run = 0; key < n[rank]; key++) {
        if (run < runs && g->lines->keys[g->lines->order[g->lines->starts[run]]] == key) {
            run++;
            continue;
        }
        for (int64_t i = 0; i < n[ROWS]; i++) {
            REAL *row = (REAL *)g->p[0] + key * s[rank] + i * s[ROWS];
            if (s[COLUMNS] == 1) memset(row, 0, (size_t)n[COLUMNS] * sizeof(REAL));
            else for (int64_t j = 0; j < n[COLUMNS]; j++) row[j * s[COLUMNS]] = 0;
        }
    }
}

/* All the lines at one position of the other axes. */
static void TYPED(grouped_lines)(grouping g, int64_t lines) {
    const presk_call *call = g.call;
    int scatters = (call->flags & PRESK_SCATTERS) != 0;
    int64_t length = call->n[scatters ? ROWS : COLUMNS], threads = call->team ? call->team->threads : 1;
    presk_task share = scatters ? TYPED(scattering_share) : TYPED(gathered_share);
    if (scatters && !lines) TYPED(clear_others)(&g, 0);
    for (g.first = 0; g.first < lines; g.first += SORTED_LINES) {
        int64_t runs = sort_lines(&g, least(SORTED_LINES, lines - g.first), scatters ? SORTED_LINES : COPIED_LINES);
        int64_t parts = threads > 1 ? parts_of(2 * threads, runs) : 1;
        g.part = part_length(length, parts, scatters ? MR : NR);
        if (scatters) g.part = least(g.part, KC);
        g.parts = parts_of(length, g.part);
        if (scatters && !g.resumes) TYPED(clear_others)(&g, runs);
        if (call->team) presk_parallel_for(call->team, runs * g.parts, share, &g);
        else for (int64_t task = 0; task < runs * g.parts; task++) share(&g, task, 0);
        g.resumes |= scatters;
    }
}

static void TYPED(call_grouped)(const presk_call *call) {
    const int64_t *n = call->n, rank = call->rank;
    const int64_t sizes[] = {sizeof(REAL), presk_width_of(dtype_at(call, PRESK_LEFT_BIT)),
                             presk_width_of(dtype_at(call, PRESK_RIGHT_BIT)), sizeof(int64_t)};
    int scatters = (call->flags & PRESK_SCATTERS) != 0;
    int64_t lines = n[scatters ? DEPTH : ROWS], positions = 1, depth = n[DEPTH];
    if (!n[ROWS] || !n[COLUMNS] || (scatters && !n[rank])) return;
    for (int64_t axis = 3; axis < rank; axis++) {
        if (!n[axis] && call->s[axis]) return;
        if (has_lines(call, axis)) lines *= n[axis];
        else if (n[axis]) positions *= n[axis];
        else depth = 0;
    }
    for (int64_t position = 0; position < positions; position++) {
        grouping g = {.call = call, .lines = (sorted_lines *)(call->workspace + PRESK_WORKSPACE) - 1, .depth = depth};
        memcpy(g.p, call->p, sizeof g.p);
        for (int64_t axis = rank - 1, rest = position; axis >= 3; axis--) {
            if (has_lines(call, axis) || !n[axis]) continue;
            for (int k = 0; k <= INDEX; k++) g.p[k] += rest % n[axis] * strides_of(call, k)[axis] * sizes[k];
            g.resumes |= rest % n[axis] && !call->s[axis];
            rest /= n[axis];
        }
        TYPED(grouped_lines)(g, lines);
    }
}

#undef COPIES
