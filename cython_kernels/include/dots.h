/* The product of int8 activations with compressed weights, as docs/compressed.md defines it and
 * presk/backends/numpy/dots.py computes it. Included by compressed_products.h.
 *
 * Rows are rounded to bytes a block at a time, and each panel then meets all the block's tiles. */

/* A block's rounded rows stay in the second cache. */
enum { BLOCK_BYTES = 192 << 10 };
/* With so many rows for each, workers divide the rows. Otherwise each rounds them all. */
enum { ROWS_OF_A_WORKER = 32 };
/* The most multiplications of a task, so that an interrupt is noticed. */
enum { LONGEST_TASK = 1 << 30 };

/* TILE_ROWS rows. Each chunk of k has the 32 bytes of one row after another's. For each group and
 * row, `steps` is the worth of 1 and `starts` what takes the weights' bias out of the sum. */
typedef struct {
    int8_t *bytes;
    float *steps;
    int32_t *starts;
} rounded_tile;

/* Rows times columns of one matrix, from `at.column` on. */
typedef struct {
    const presk_call *call;
    const presk_weights *w;
    presk_spot at;
    const char *a;
    float *c;
    int64_t rows, columns;
    /* How a team divides it. */
    int64_t task_rows, task_panels, across;
} dots_job;

static inline int64_t stride_of(const presk_call *call, int operand, int64_t axis) {
    return call->s[operand * (call->rank + 1) + axis];
}

static inline int is_summed(const presk_call *call, int64_t axis) {
    return axis == 2 || (axis > 2 && !stride_of(call, 0, axis));
}

static inline presk_dtype left_type(const presk_call *call) { return (presk_dtype)(call->flags >> PRESK_LEFT_BIT & 31); }

/* Puts each term of a row at its weight's k, walking the summed axes from `axis` down. */
static void gather_row(const dots_job *job, int64_t axis, int64_t offset, float *to) {
    const presk_call *call = job->call;
    while (!is_summed(call, axis)) axis--;
    const int64_t count = call->n[axis], apart = stride_of(call, 1, axis);
    const int64_t step = job->w->transposed ? stride_of(call, 2, axis) : stride_of(call, 2, axis) / job->w->columns;
    if (axis > 2) for (int64_t i = 0; i < count; i++) gather_row(job, axis - 1, offset + i * apart, to + i * step);
    else if (left_type(call) != PRESK_F32) for (int64_t i = 0; i < count; i++) to[i * step] = presk_float_at(left_type(call), job->a, offset + i * apart);
    else if (apart == 1 && step == 1) memcpy(to, (const float *)job->a + offset, (size_t)count * sizeof(float));
    else for (int64_t i = 0; i < count; i++) to[i * step] = ((const float *)job->a)[offset + i * apart];
}

/* The gains and the rotation, which the weights then need not undergo. */
static void turn_row(const presk_spot *at, real_lanes *x, int64_t count) {
    const int rotation = at->m->rotation;
    for (int64_t v = 0; v < count; v++) {
        real_lanes own = at->gains ? x[v] * halves_at(at->gains + v * LANES) : x[v];
        UNROLLED(stage, 4) {
            if (1 << stage >= LANES || 1 << stage >= rotation) break;
            const word_lanes second = (word_lanes)lane_numbers() >> stage << 31;
            own = (real_lanes)exchanged((int_lanes)own, 1 << stage) + (real_lanes)((word_lanes)own ^ second);
        }
        x[v] = own;
    }
    mix_vectors(x, count, rotation / LANES);
}

static void round_row(const presk_matrix *m, const real_lanes *x, int64_t depth, rounded_tile tile, int64_t row) {
    for (int64_t k = 0, number = row; k < depth; k += m->group, number += TILE_ROWS) {
        const int64_t first = k / LANES, end = smaller(k + m->group, depth) / LANES;
        /* Magnitudes are ordered as their bits are, with NaNs above all. */
        int_lanes top = (int32_t)presk_bits_of_float(0x1p-100f) + (int_lanes){0}, sum = {0};
        for (int64_t v = first; v < end; v++) top = larger_lanes(top, (int_lanes)x[v] & INT32_MAX);
        UNROLLED(stage, 4) if (1 << stage < LANES) top = larger_lanes(top, exchanged(top, 1 << stage));
        const float peak = presk_float_of_bits((uint32_t)top[0]), inverse = 127 / peak;
        for (int64_t v = first; v < end; v++) {
            /* Adding 1.5 · 2²³ rounds to an integer, and leaves it in the low bits. */
            const int_lanes whole = (int_lanes)((word_lanes)(x[v] * inverse + 0x1.8p23f) - presk_bits_of_float(0x1.8p23f));
            const uint64_t place = (uint64_t)v * LANES;
            *(narrow_lanes *)(tile.bytes + (place / PRESK_CHUNK * TILE_ROWS + row) * PRESK_CHUNK + place % PRESK_CHUNK) =
                __builtin_convertvector(whole, narrow_lanes);
            sum = (int_lanes)((word_lanes)sum + (word_lanes)whole);
        }
        UNROLLED(stage, 4) if (IS_BIASED && 1 << stage < LANES) sum = (int_lanes)((word_lanes)sum + (word_lanes)exchanged(sum, 1 << stage));
        const int is_finite = top[0] < 0x7F800000;
        tile.steps[number] = is_finite ? peak / 127 * m->norm : __builtin_nanf("");
        tile.starts[number] = IS_BIASED && is_finite ? -bias_of(m->bits) * sum[0] : 0;
    }
}

/* So many rows against two vectors of a panel's columns, from `column` on. */
PRESK_INLINE void dots_of(int bits, int rows, const presk_matrix *m, const uint8_t *at, int64_t column, int64_t depth,
                          rounded_tile tile, float *out, int64_t out_row) {
    const level_table table = table_of(m->levels, IS_BIASED ? 0x80 : 0);
    real_lanes totals[TILE_ROWS][2];
    UNROLLED(i, rows) UNROLLED(v, 2) totals[i][v] = (real_lanes){0};
    for (int64_t left = depth, group = m->group; left > 0; left -= group, tile.steps += TILE_ROWS, tile.starts += TILE_ROWS) {
        const uint8_t *scales = at + 2 * column;
        int_lanes sums[TILE_ROWS][2];
        __builtin_prefetch(at + PANEL_AHEAD);
        at += PRESK_SCALES_BYTES;
        UNROLLED(i, rows) UNROLLED(v, 2) sums[i][v] = (IS_BIASED ? tile.starts[i] : 0) + (int_lanes){0};
        int64_t chunks = smaller(left, group) / PRESK_CHUNK;
        _Pragma("GCC unroll 1") do {
            UNROLLED(line, 2 * bits) __builtin_prefetch(at + PANEL_AHEAD + 64 * line);
            EACH_QUAD(quad) {
                word_lanes weights[2];
                UNROLLED(v, 2) weights[v] = quad_at(bits, IS_BIASED, &table, at + 4 * (column + v * LANES), quad);
                UNROLLED(i, rows) UNROLLED(v, 2)
                    sums[i][v] = with_dots(sums[i][v], weights[v], tile.bytes + i * PRESK_CHUNK + 4 * quad);
            }
            at += bits * PRESK_CHUNK_ROW, tile.bytes += TILE_ROWS * PRESK_CHUNK;
        } while (--chunks);
        UNROLLED(v, 2) {
            const real_lanes own = halves_at(scales + 2 * v * LANES);
            UNROLLED(i, rows) totals[i][v] += __builtin_convertvector(sums[i][v], real_lanes) * (own * tile.steps[i]);
        }
    }
    UNROLLED(i, rows) UNROLLED(v, 2) *(real_lanes *)(out + i * out_row + column + v * LANES) = totals[i][v];
}

typedef void (*dots_tile)(const presk_matrix *, const uint8_t *, int64_t, int64_t, rounded_tile, float *, int64_t);

#define DOTS_TILE(name, rows)                                                                     \
    static void name(const presk_matrix *m, const uint8_t *panel, int64_t column, int64_t depth,  \
                     rounded_tile tile, float *out, int64_t out_row) {                            \
        FOR_BITS(m->bits, dots_of, rows, m, panel, column, depth, tile, out, out_row)             \
    }
DOTS_TILE(dots_of_one, 1) DOTS_TILE(dots_of_half, TILE_ROWS / 2) DOTS_TILE(dots_of_all, TILE_ROWS)

/* The rows that the tile for so many computes. */
static inline int64_t rows_computed(int64_t rows) { return rows == 1 ? 1 : rows <= TILE_ROWS / 2 ? TILE_ROWS / 2 : TILE_ROWS; }

/* A tile against one panel. What is partial, or has its columns apart, goes by way of the stack. */
static void dots_of_panel(const dots_job *job, int64_t panel, rounded_tile tile, int64_t row, int64_t rows) {
    const int64_t c_row = stride_of(job->call, 0, 0), c_column = stride_of(job->call, 0, 1), computed = rows_computed(rows);
    const int64_t first = panel * PRESK_PANEL - job->at.column, end = smaller(first + PRESK_PANEL, job->columns);
    const int is_whole = c_column == 1 && first >= 0 && end - first == PRESK_PANEL && rows == computed;
    const dots_tile multiply = computed == 1 ? dots_of_one : computed == TILE_ROWS ? dots_of_all : dots_of_half;
    float spare[TILE_ROWS * PRESK_PANEL], *c = job->c + row * c_row;
    for (int64_t column = 0; column < PRESK_PANEL; column += 2 * LANES)
        multiply(job->at.m, job->at.panels + panel * job->at.panel_bytes, column, presk_padded(job->w->depth), tile,
                 is_whole ? c + first : spare, is_whole ? c_row : PRESK_PANEL);
    for (int64_t i = 0; !is_whole && i < rows; i++)
        for (int64_t j = first < 0 ? 0 : first; j < end; j++) c[i * c_row + j * c_column] = spare[i * PRESK_PANEL + j - first];
}

static inline rounded_tile tile_in(char *memory, int64_t depth, int64_t groups) {
    float *steps = (float *)(memory + TILE_ROWS * depth);
    return (rounded_tile){(int8_t *)memory, steps, (int32_t *)(steps + TILE_ROWS * groups)};
}

static void dots_alone(const dots_job *job, char *workspace, int64_t row, int64_t end_row, int64_t panel, int64_t end_panel) {
    const int64_t depth = presk_padded(job->w->depth), groups = (depth + job->at.m->group - 1) / job->at.m->group;
    const int64_t tile_bytes = TILE_ROWS * (depth + 8 * groups), block = (BLOCK_BYTES / tile_bytes + 1) * TILE_ROWS;
    char *tiles = workspace + depth * sizeof(float);
    for (; row < end_row; row += block) {
        const int64_t rows = smaller(block, end_row - row), last = (rows - 1) / TILE_ROWS * TILE_ROWS;
        if (rows - last < rows_computed(rows - last)) memset(tiles + last / TILE_ROWS * tile_bytes, 0, (size_t)tile_bytes);
        for (int64_t i = 0; i < rows; i++) {
            gather_row(job, job->call->rank - 1, (row + i) * stride_of(job->call, 1, 0), (float *)workspace + job->at.k);
            for (int64_t k = job->w->depth; k < depth; k++) ((float *)workspace)[k] = 0;
            turn_row(&job->at, (real_lanes *)workspace, depth / LANES);
            round_row(job->at.m, (real_lanes *)workspace, depth, tile_in(tiles + i / TILE_ROWS * tile_bytes, depth, groups), i % TILE_ROWS);
        }
        for (int64_t own = panel; own < end_panel; own++)
            for (int64_t i = 0; i < rows; i += TILE_ROWS)
                dots_of_panel(job, own, tile_in(tiles + i / TILE_ROWS * tile_bytes, depth, groups), row + i, smaller(TILE_ROWS, rows - i));
    }
}

static inline int64_t panels_end(const dots_job *job) { return (job->at.column + job->columns - 1) / PRESK_PANEL + 1; }

static void dots_task(void *context, int64_t task, int64_t worker) {
    const dots_job *job = context;
    const presk_team *team = job->call->team;
    const int64_t row = task / job->across * job->task_rows;
    const int64_t panel = job->at.column / PRESK_PANEL + task % job->across * job->task_panels;
    dots_alone(job, team->memory + worker * team->bytes, row, smaller(row + job->task_rows, job->rows), panel,
               smaller(panel + job->task_panels, panels_end(job)));
}

static void dots_of_matrix(dots_job job) {
    presk_team *team = job.call->team;
    const int64_t first = job.at.column / PRESK_PANEL, panels = panels_end(&job) - first;
    if (!team) {
        dots_alone(&job, job.call->workspace, 0, job.rows, first, first + panels);
        return;
    }
    const int64_t tiles = (job.rows - 1) / TILE_ROWS + 1;
    const int64_t tasks = team->threads * (job.rows * job.columns * job.w->depth / team->threads / LONGEST_TASK + 1);
    const int64_t down = job.rows >= ROWS_OF_A_WORKER * team->threads ? team->threads : 1;
    job.across = smaller(tasks / down, panels);
    job.task_rows = ((tiles - 1) / down + 1) * TILE_ROWS, job.task_panels = (panels - 1) / job.across + 1;
    job.across = (panels - 1) / job.task_panels + 1;
    presk_parallel_for(team, down * job.across, dots_task, &job);
}

/* The summed axes run once through the depth. The others may walk the weights in any way. */
static void call_dots(const presk_call *call) {
    const presk_weights *w = (const presk_weights *)call->p[3];
    const int64_t *n = call->n, apart = stride_of(call, 2, 1);
    const int adjoin = apart == (w->transposed ? w->depth : 1);
    int64_t items = n[0] > 0;
    for (int64_t axis = 3; axis < call->rank; axis++) items *= is_summed(call, axis) ? n[axis] > 0 : n[axis];
    for (int64_t item = 0; item < items; item++) {
        int64_t offsets[3] = {0, 0, (intptr_t)call->p[2]};
        for (int64_t axis = 3, rest = item; axis < call->rank; axis++) {
            if (is_summed(call, axis)) continue;
            for (int k = 0; k < 3; k++) offsets[k] += rest % n[axis] * stride_of(call, k, axis);
            rest /= n[axis];
        }
        dots_job job = {.call = call, .w = w, .a = call->p[1] + offsets[1] * presk_width_of(left_type(call)), .rows = n[0]};
        for (int64_t j = 0; j < n[1]; j += job.columns) {
            job.at = presk_spot_of(w, offsets[2] + j * apart);
            job.c = (float *)call->p[0] + offsets[0] + j * stride_of(call, 0, 1);
            job.columns = adjoin ? smaller(n[1] - j, w->columns - job.at.column) : 1;
            dots_of_matrix(job);
        }
    }
}
