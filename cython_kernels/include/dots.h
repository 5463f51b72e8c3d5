/* The product of int8 activations with compressed weights, as docs/compressed.md defines it and
 * presk/backends/numpy/dots.py computes it. Included by compressed_products.h.
 *
 * Rows are rounded to bytes a block at a time, and each panel then meets all the block's tiles. */

/* A block's rounded rows stay in the second cache. */
enum { BLOCK_BYTES = 192 << 10 };
/* For so many rows, a panel up to this deep may be worth decoding once, into 8 bits. */
enum { DECODED_ROWS = 2 * TILE_ROWS, DECODED_DEPTH = 8192 };
/* With so many rows for each, workers divide the rows. Otherwise each rounds them all. */
enum { ROWS_OF_A_WORKER = 32 };
/* The most multiplications of a task, so that an interrupt is noticed. */
enum { LONGEST_TASK = 1 << 30 };

/* A tile is TILE_ROWS rounded rows, as a sequence of groups. Each is this, and then for each chunk
 * of k the 32 bytes of one row after another's. */
typedef struct {
    float steps[TILE_ROWS];    /* What 1 stands for. */
    int32_t starts[TILE_ROWS]; /* What takes the weights' bias out of the sum. */
} rounded_group;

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

/* Whether each row already lies as `gather_row` would put it, and needs no padding. */
static inline int lies_whole(const dots_job *job, int64_t depth) {
    const presk_call *call = job->call;
    const int is_in_order = stride_of(call, 2, 2) == (job->w->transposed ? 1 : job->w->columns) && !job->at.k;
    return is_in_order && call->n[2] == depth && stride_of(call, 1, 2) == 1 && left_type(call) == PRESK_F32;
}

/* The gains, and the rotation's stages within a vector, on so many vectors side by side. */
PRESK_INLINE void turn_few(int count, int rotation, const float *from, const uint16_t *gains, real_lanes *to) {
    real_lanes own[4];
    UNROLLED(v, count) own[v] = ((const real_lanes *)from)[v];
    if (gains) UNROLLED(v, count) own[v] *= halves_at(gains + v * LANES);
    UNROLLED(stage, 4) {
        if (1 << stage >= LANES || 1 << stage >= rotation) break;
        const word_lanes second = (word_lanes)lane_numbers() >> stage << 31;
        UNROLLED(v, count) own[v] = (real_lanes)exchanged((int_lanes)own[v], 1 << stage) + (real_lanes)((word_lanes)own[v] ^ second);
    }
    UNROLLED(v, count) to[v] = own[v];
}

/* The gains and the rotation, which the weights then need not undergo. `from` may be `x`. */
static void turn_row(const presk_spot *at, const float *from, real_lanes *x, int64_t count) {
    const int rotation = at->m->rotation;
    const uint16_t *gains = at->gains;
    int64_t v = 0;
    for (; v + 4 <= count; v += 4) turn_few(4, rotation, from + v * LANES, gains ? gains + v * LANES : NULL, x + v);
    if (v < count) turn_few(2, rotation, from + v * LANES, gains ? gains + v * LANES : NULL, x + v);
    mix_vectors(x, count, 1, rotation / LANES, NULL);
}

/* In two passes, so that no group waits for its own peak. Between them a group holds that peak. */
static void round_row(const presk_matrix *m, const real_lanes *x, int64_t depth, int8_t *tile, int64_t row) {
    enum { VECTORS = PRESK_CHUNK / LANES };
    const int64_t length = m->group;
    const int32_t bias = bias_of(m->bits);
    const float norm = m->norm;
    const real_lanes *at = x;
    for (int64_t left = depth, place = 0; left > 0; left -= length, place += sizeof(rounded_group) + TILE_ROWS * length) {
        const real_lanes *end = at + smaller(left, length) / PRESK_CHUNK * VECTORS;
        rounded_group *group = (rounded_group *)(tile + place);
        /* Magnitudes are ordered as their bits are, with NaNs above all. */
        int_lanes top = (int32_t)presk_bits_of_float(0x1p-100f) + (int_lanes){0};
        for (; at < end; at += VECTORS) UNROLLED(v, VECTORS) top = larger_lanes(top, (int_lanes)at[v] & INT32_MAX);
        UNROLLED(stage, 4) if (1 << stage < LANES) top = larger_lanes(top, exchanged(top, 1 << stage));
        group->starts[row] = top[0], group->steps[row] = 127 / presk_float_of_bits((uint32_t)top[0]);
    }
    for (; depth > 0; depth -= length) {
        const real_lanes *end = x + smaller(depth, length) / PRESK_CHUNK * VECTORS;
        rounded_group *group = (rounded_group *)tile;
        const float peak = presk_float_of_bits((uint32_t)group->starts[row]), inverse = group->steps[row];
        const int is_finite = group->starts[row] < 0x7F800000;
        word_lanes sum = {0};
        for (tile += sizeof *group; x < end; x += VECTORS, tile += TILE_ROWS * PRESK_CHUNK) UNROLLED(v, VECTORS) {
            /* Adding 1.5 · 2²³ rounds to an integer, and leaves it in the low bits. */
            const word_lanes whole = (word_lanes)(x[v] * inverse + 0x1.8p23f) - presk_bits_of_float(0x1.8p23f);
            put_bytes(tile + row * PRESK_CHUNK + v * LANES, (int_lanes)whole);
            sum += whole;
        }
        UNROLLED(stage, 4) if (IS_BIASED && 1 << stage < LANES) sum += (word_lanes)exchanged((int_lanes)sum, 1 << stage);
        group->steps[row] = is_finite ? peak / 127 * norm : __builtin_nanf("");
        group->starts[row] = IS_BIASED && is_finite ? -bias * (int32_t)sum[0] : 0;
    }
}

/* So many rows against two vectors of a panel's columns, from `column` on. */
PRESK_INLINE void dots_of(int bits, int rows, const presk_matrix *m, const uint8_t *at, int64_t column, int64_t depth,
                          const int8_t *tile, float *out, int64_t out_row) {
    const level_table table = table_of(m->levels, IS_BIASED ? 0x80 : 0);
    real_lanes totals[TILE_ROWS][2];
    UNROLLED(i, rows) UNROLLED(v, 2) totals[i][v] = (real_lanes){0};
    for (int64_t left = depth, length = m->group; left > 0; left -= length) {
        const rounded_group *group = (const rounded_group *)tile;
        const uint8_t *scales = at + 2 * column;
        int_lanes sums[TILE_ROWS][2];
        __builtin_prefetch(at + PANEL_AHEAD);
        at += PRESK_SCALES_BYTES, tile += sizeof *group;
        UNROLLED(i, rows) UNROLLED(v, 2) sums[i][v] = (IS_BIASED ? group->starts[i] : 0) + (int_lanes){0};
        int64_t chunks = smaller(left, length) / PRESK_CHUNK;
        _Pragma("GCC unroll 1") do {
            UNROLLED(line, 2 * bits) __builtin_prefetch(at + PANEL_AHEAD + 64 * line);
            EACH_QUAD(quad) {
                word_lanes weights[2];
                UNROLLED(v, 2) weights[v] = quad_at(bits, IS_BIASED, &table, at + 4 * (column + v * LANES), quad);
                UNROLLED(i, rows) UNROLLED(v, 2)
                    sums[i][v] = with_dots(sums[i][v], weights[v], tile + i * PRESK_CHUNK + 4 * quad);
            }
            at += bits * PRESK_CHUNK_ROW, tile += TILE_ROWS * PRESK_CHUNK;
        } while (--chunks);
        UNROLLED(v, 2) {
            const real_lanes own = halves_at(scales + 2 * v * LANES);
            UNROLLED(i, rows) totals[i][v] += __builtin_convertvector(sums[i][v], real_lanes) * (own * group->steps[i]);
        }
    }
    UNROLLED(i, rows) UNROLLED(v, 2) *(real_lanes *)(out + i * out_row + column + v * LANES) = totals[i][v];
}

typedef void (*dots_tile)(const presk_matrix *, const uint8_t *, int64_t, int64_t, const int8_t *, float *, int64_t);

#define DOTS_TILE(name, rows)                                                                     \
    static void name(const presk_matrix *m, const uint8_t *panel, int64_t column, int64_t depth,  \
                     const int8_t *tile, float *out, int64_t out_row) {                           \
        FOR_BITS(m->bits, dots_of, rows, m, panel, column, depth, tile, out, out_row)             \
    }
DOTS_TILE(dots_of_one, 1) DOTS_TILE(dots_of_half, TILE_ROWS / 2) DOTS_TILE(dots_of_all, TILE_ROWS)

/* The rows that the tile for so many computes. */
static inline int64_t rows_computed(int64_t rows) { return rows == 1 ? 1 : rows <= TILE_ROWS / 2 ? TILE_ROWS / 2 : TILE_ROWS; }

/* A tile against one panel. What is partial, or has its columns apart, goes by way of the stack. */
static void dots_of_panel(const dots_job *job, const presk_matrix *m, const uint8_t *bytes, int64_t panel, const int8_t *tile,
                          int64_t row, int64_t rows) {
    const int64_t c_row = stride_of(job->call, 0, 0), c_column = stride_of(job->call, 0, 1), computed = rows_computed(rows);
    const int64_t first = panel * PRESK_PANEL - job->at.column, end = smaller(first + PRESK_PANEL, job->columns);
    const int is_whole = c_column == 1 && first >= 0 && end - first == PRESK_PANEL && rows == computed;
    const dots_tile multiply = computed == 1 ? dots_of_one : computed == TILE_ROWS ? dots_of_all : dots_of_half;
    float spare[TILE_ROWS * PRESK_PANEL], *c = job->c + row * c_row;
    for (int64_t column = 0; column < PRESK_PANEL; column += 2 * LANES)
        multiply(m, bytes, column, presk_padded(job->w->depth), tile, is_whole ? c + first : spare, is_whole ? c_row : PRESK_PANEL);
    for (int64_t i = 0; !is_whole && i < rows; i++)
        for (int64_t j = first < 0 ? 0 : first; j < end; j++) c[i * c_row + j * c_column] = spare[i * PRESK_PANEL + j - first];
}

PRESK_INLINE void decode_panel(int bits, const presk_matrix *m, const uint8_t *at, int64_t depth, uint8_t *to) {
    const level_table table = table_of(m->levels, 0);
    for (const int64_t length = m->group; depth > 0; depth -= length) {
        memcpy(to, at, PRESK_SCALES_BYTES);
        at += PRESK_SCALES_BYTES, to += PRESK_SCALES_BYTES;
        for (int64_t k = smaller(depth, length); k > 0; k -= PRESK_CHUNK, at += bits * PRESK_CHUNK_ROW, to += 8 * PRESK_CHUNK_ROW) {
            UNROLLED(line, 2 * bits) __builtin_prefetch(at + PANEL_AHEAD + 64 * line);
            for (int v = 0; v < PRESK_CHUNK_ROW; v += 4 * LANES)
                EACH_QUAD(quad) *(word_lanes *)(to + quad * PRESK_CHUNK_ROW + v) = quad_at(bits, 0, &table, at + v, quad) ^ EVERY_BYTE(0x80);
        }
    }
}

/* The workspace has a row of reals, whose place a decoded panel then takes, and a block's tiles. */
static void dots_alone(const dots_job *job, char *workspace, int64_t row, int64_t end_row, int64_t panel, int64_t end_panel) {
    const int64_t depth = presk_padded(job->w->depth), groups = (depth + job->at.m->group - 1) / job->at.m->group;
    const int64_t tile_bytes = TILE_ROWS * depth + groups * (int64_t)sizeof(rounded_group);
    const int64_t block = (BLOCK_BYTES / tile_bytes + 1) * TILE_ROWS;
    const int decodes = !LOOKS_UP_QUICKLY && job->at.m->bits < 8 && end_row - row >= DECODED_ROWS && depth <= DECODED_DEPTH;
    const int in_place = lies_whole(job, depth);
    presk_matrix m = *job->at.m;
    if (decodes) m.bits = 8;
    int8_t *tiles = (int8_t *)workspace + (decodes ? presk_bytes_before(&m, depth) : depth * (int64_t)sizeof(float));
    for (int line = 0; line < PANEL_AHEAD; line += 64) __builtin_prefetch(job->at.panels + panel * job->at.panel_bytes + line);
    for (; row < end_row; row += block) {
        const int64_t rows = smaller(block, end_row - row), last = (rows - 1) / TILE_ROWS * TILE_ROWS;
        if (rows - last < rows_computed(rows - last)) memset(tiles + last / TILE_ROWS * tile_bytes, 0, (size_t)tile_bytes);
        for (int64_t i = 0; i < rows; i++) {
            const int64_t offset = (row + i) * stride_of(job->call, 1, 0);
            if (!in_place) gather_row(job, job->call->rank - 1, offset, (float *)workspace + job->at.k);
            for (int64_t k = job->w->depth; k < depth; k++) ((float *)workspace)[k] = 0;
            turn_row(&job->at, in_place ? (const float *)job->a + offset : (float *)workspace, (real_lanes *)workspace, depth / LANES);
            round_row(&m, (real_lanes *)workspace, depth, tiles + i / TILE_ROWS * tile_bytes, i % TILE_ROWS);
        }
        for (int64_t own = panel; own < end_panel; own++) {
            const uint8_t *bytes = job->at.panels + own * job->at.panel_bytes;
            if (decodes) FOR_BITS(job->at.m->bits, decode_panel, job->at.m, bytes, depth, (uint8_t *)workspace)
            for (int64_t i = 0; i < rows; i += TILE_ROWS)
                dots_of_panel(job, &m, decodes ? (uint8_t *)workspace : bytes, own, tiles + i / TILE_ROWS * tile_bytes, row + i,
                              smaller(TILE_ROWS, rows - i));
        }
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
