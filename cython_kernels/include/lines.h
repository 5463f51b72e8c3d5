/* A product's rows, columns and depth may each be several axes that do not adjoin, as in a
 * convolution. Their positions in row-major order are its lines, which are reached through lists. */
#ifndef PRESK_LINES_H
#define PRESK_LINES_H
enum { BATCH = -1, ROWS, COLUMNS, DEPTH };

static inline int group_of(const presk_call *call, int64_t axis) {
    const int64_t *s = call->s + axis, apart = call->rank + 1;
    return axis < 3 ? (int)axis : !s[0] ? DEPTH : !s[2 * apart] ? ROWS : !s[apart] ? COLUMNS : BATCH;
}

/* An extent, and the strides of c, a and b. */
typedef struct {
    int64_t n, s[3];
} walked_axis;

/* From the innermost axis, of which there is always one. `count` is the number of lines. */
typedef struct {
    int64_t rank, count;
    walked_axis axes[PRESK_MAX_RANK];
} axis_group;

static inline void clear_group(axis_group *g) { g->rank = g->count = 1, g->axes[0] = (walked_axis){1, {0, 0, 0}}; }

static void add_outer_axis(axis_group *g, walked_axis x) {
    walked_axis *last = &g->axes[g->rank - 1];
    int adjoins = 1;
    EACH(k, 3) adjoins &= x.s[k] == last->s[k] * last->n;
    if (g->count == 1) *last = x;
    else if (adjoins) last->n *= x.n;
    else if (x.n != 1) g->axes[g->rank++] = x;
    g->count *= x.n;
}

static inline walked_axis axis_of(const presk_call *call, int64_t axis) {
    const int64_t *s = call->s + axis, apart = call->rank + 1;
    return (walked_axis){call->n[axis], {s[0], s[apart], s[2 * apart]}};
}

/* Keeps a list of axes in the order of their strides in c, and returns its new length. */
static inline int64_t insert_axis(int64_t *axes, int64_t count, const presk_call *call, int64_t axis) {
    int64_t at = count;
    for (; at > 0 && call->s[axes[at - 1]] > call->s[axis]; at--) axes[at] = axes[at - 1];
    axes[at] = axis;
    return count + 1;
}

/* Adds a group's axes among the call's first `rank`. The kept ones go as they lie in c, and
 * the summed ones, along which c stays put, keep their order. */
static void add_group(axis_group *g, const presk_call *call, int64_t rank, int group) {
    int64_t found[PRESK_MAX_RANK], count = 0;
    if (group != BATCH) found[count++] = group;
    for (int64_t axis = rank - 1; axis >= 3; axis--)
        if (group_of(call, axis) == group) count = insert_axis(found, count, call, axis);
    for (int64_t k = 0; k < count; k++) add_outer_axis(g, axis_of(call, found[k]));
}

static inline void find_group(axis_group *g, const presk_call *call, int64_t rank, int group) {
    clear_group(g);
    add_group(g, call, rank, group);
}

/* An operand's offsets at `count` lines from `first` on. */
static void list_lines(int64_t *restrict to, const axis_group *g, int operand, int64_t first, int64_t count) {
    int64_t position[PRESK_MAX_RANK], start = 0;
    const int64_t inner = g->axes[0].n, step = g->axes[0].s[operand];
    if (count <= 0) return;
    for (int64_t k = 0; k < g->rank; k++) {
        position[k] = first ? first % g->axes[k].n : 0, first = first ? first / g->axes[k].n : 0;
        if (k) start += position[k] * g->axes[k].s[operand];
    }
    for (int64_t along = position[0], *end = to + count; to < end; along = 0) {
        /* The exit inside keeps a compiler from preparing vectors for what is often three steps. */
        for (int64_t offset = start + along * step; along < inner; along++, offset += step) {
            *to++ = offset;
            if (to == end) return;
        }
        for (int64_t k = 1; k < g->rank; position[k++] = 0) {
            start += g->axes[k].s[operand];
            if (++position[k] < g->axes[k].n) break;
            start -= g->axes[k].n * g->axes[k].s[operand];
        }
    }
}

static inline int64_t line_at(const axis_group *g, int operand, int64_t line) {
    int64_t offset;
    list_lines(&offset, g, operand, line, 1);
    return offset;
}

/* How many lines from the first on lie side by side in an operand. */
static int64_t run_of(const axis_group *g, int operand) {
    int64_t run = 1;
    for (int64_t k = 0; k < g->rank && g->axes[k].s[operand] == run; k++) run *= g->axes[k].n;
    return run;
}

static inline int64_t lines_of(const presk_call *call, int group) {
    axis_group g;
    find_group(&g, call, call->rank, group);
    return g.count;
}

static void list_offsets(int64_t *to, const presk_call *call, int operand, int group, int64_t first,
                         int64_t count) {
    axis_group g;
    find_group(&g, call, call->rank, group);
    list_lines(to, &g, operand, first, count);
}

static inline int is_evenly_spaced(const int64_t *offsets, int64_t count, int64_t step) {
    for (int64_t i = 1; i < count; i++)
        if (offsets[i] != offsets[0] + i * step) return 0;
    return 1;
}

static inline int64_t threads_of(const presk_call *call) { return call->team ? call->team->threads : 1; }

static inline void *workspace_of(const presk_call *call, int64_t worker) {
    return call->team ? call->team->memory + worker * call->team->bytes : call->workspace;
}

static void share_tasks(const presk_call *call, int64_t tasks, presk_task run, void *context) {
    if (call->team) presk_parallel_for(call->team, tasks, run, context);
    else for (int64_t task = 0; task < tasks; task++) run(context, task, 0);
}

#endif
