/* A long scatter of whole rows, as in the gradient of an embedding:
 *
 *   c[index[k], j] = the sum of a[k, j] in double, from +0 by increasing k, rounded to float
 *
 * The lines k are sorted by their index, and keep their order otherwise. So each row of c is summed
 * in registers and written once, and no table of doubles exists.
 *
 * The operands are c, room for a word for each line and row and one more, a, and the index. The axes
 * are the columns and then those of the lines. The last stride walks c's rows. Included by products.h. */

/* The columns that are summed together, the elements of a task, and the lines that are listed at a time. */
enum { COLLECTED_COLUMNS = 64, COLLECTED_TASK = 1 << 16, LISTED_LINES = 512, LINES_AHEAD = 8 };

/* Row r adds the lines from `starts[r]` up to `starts[r + 1]`, whose offsets in a are in `order`. */
typedef struct {
    const presk_call *call;
    int64_t *starts, *order;
    int64_t rows, lines, tasks;
} collection;

/* Counts each row's lines, or with `places` gives each line the next place of its row. */
static void pass_lines(const collection *x, const axis_group *g, int places) {
    const int64_t *index = (const int64_t *)x->call->p[3];
    int64_t terms[LISTED_LINES], keys[LISTED_LINES], *next = x->starts + 1;
    for (int64_t first = 0; first < x->lines; first += LISTED_LINES) {
        const int64_t count = least(LISTED_LINES, x->lines - first);
        list_lines(keys, g, 2, first, count);
        if (places) list_lines(terms, g, 1, first, count);
        for (int64_t k = 0; k < count; k++) {
            const int64_t place = next[index[keys[k]]]++;
            if (places) x->order[place] = terms[k];
        }
    }
}

/* The first row of a task. A row takes as long as one line, and as long again for each of its own. */
static int64_t first_collected(const collection *x, int64_t task) {
    const int64_t before = parts_of(x->rows + x->lines, x->tasks) * task;
    int64_t low = 0;
    for (int64_t high = x->rows; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (middle + x->starts[middle] < before) low = middle + 1;
        else high = middle;
    }
    return low;
}

PRESK_INLINE void collect_run(presk_dtype dtype, const collection *x, int64_t row, const char *a, int64_t a_step,
                              float *c, int64_t c_step, int64_t count) {
    const int64_t size = presk_width_of(dtype), *order = x->order, last = x->lines - 1;
    double sums[COLLECTED_COLUMNS];
    for (int64_t j = 0; j < count; j++) sums[j] = 0;
    for (int64_t k = x->starts[row], end = x->starts[row + 1]; k < end; k++) {
        const char *later = a + order[least(k + LINES_AHEAD, last)] * size;
        for (int64_t at = 0; a_step == 1 && at < count * size; at += LINE) __builtin_prefetch(later + at);
        for (int64_t j = 0; j < count; j++) sums[j] += at_f32(dtype, a, order[k] + j * a_step);
    }
    for (int64_t j = 0; j < count; j++) c[j * c_step] = (float)sums[j];
}

PRESK_INLINE void collect_rows(presk_dtype dtype, const collection *x, int64_t row, int64_t end) {
    const presk_call *call = x->call;
    const int64_t columns = call->n[0], c_step = call->s[0], a_step = strides_of(call, 2)[0];
    for (; row < end; row++) {
        for (int64_t j = 0; j < columns; j += COLLECTED_COLUMNS) {
            const int64_t count = least(COLLECTED_COLUMNS, columns - j);
            const char *a = call->p[2] + j * a_step * presk_width_of(dtype);
            float *c = (float *)call->p[0] + row * call->s[call->rank] + j * c_step;
            if (a_step != 1 || c_step != 1) collect_run(dtype, x, row, a, a_step, c, c_step, count);
            else if (count < COLLECTED_COLUMNS) collect_run(dtype, x, row, a, 1, c, 1, count);
            else collect_run(dtype, x, row, a, 1, c, 1, COLLECTED_COLUMNS);
        }
    }
}

static void collected_share(void *context, int64_t task, int64_t worker) {
    const collection *x = context;
    (void)worker;
    PRESK_SPECIALIZE(dtype_at(x->call, PRESK_LEFT_BIT), PRESK_F32, collect_rows, x, first_collected(x, task),
                     first_collected(x, task + 1));
}

static void call_collected_f32(const presk_call *call) {
    const int64_t rows = call->n[call->rank];
    int64_t *room = (int64_t *)call->p[1];
    axis_group g;
    if (!rows || !call->n[0]) return;
    clear_group(&g);
    for (int64_t axis = call->rank - 1; axis > 0; axis--)
        add_outer_axis(&g, (walked_axis){call->n[axis], {0, strides_of(call, 2)[axis], strides_of(call, 3)[axis]}});
    collection x = {call, room, room + rows + 1, rows, g.count,
                    least(rows, parts_of((rows + g.count) * call->n[0], COLLECTED_TASK))};
    memset(x.starts, 0, (size_t)(rows + 1) * sizeof(int64_t));
    pass_lines(&x, &g, 0);
    for (int64_t row = 1, place = 0; row <= rows; row++) {
        const int64_t count = x.starts[row];
        x.starts[row] = place, place += count;
    }
    pass_lines(&x, &g, 1);
    share_tasks(call, x.tasks, collected_share, &x);
}
