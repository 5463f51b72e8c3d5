/* A product whose rows, columns or depth are several short axes that do not adjoin, as in a
 * convolution and the gradient of its filters. One operand is packed, and the vectors lie along its
 * lines. The other, which is mostly the image, is read where it lies. Included by product.h. */
#include "lines.h"
#include "listed.h"
#include "direct.h"

#ifndef PRESK_SCATTERED_H
#define PRESK_SCATTERED_H
/* Whether the innermost axes alone would make products too small to be worth their packing. */
static inline int is_scattered(const presk_call *call) {
    static const int64_t enough[] = {48, 96, 48};
    int found = 0;
    if (call->flags & (PRESK_PACKED | PRESK_RESTING)) return 0;
    for (int64_t axis = 3; axis < call->rank; axis++) {
        int group = group_of(call, axis);
        if (group == BATCH) return 0;
        found |= call->n[axis] > 1 && call->n[group] < enough[group];
    }
    return found;
}

/* The largest block, and the rows that leave the first cache for c together. */
enum { SCATTERED_ROWS = 1152, SCATTERED_DEPTH = 768, LEAVING_ROWS = 48, MOST_WISHES = 4096 };

/* Operand `spread` has the rows, and operand `packed` the columns. A task has `height` rows and
 * `panels` blocks of `width` columns. */
typedef struct {
    const presk_call *call;
    axis_group batch, depth, kept[2];
    const axis_group *rows, *columns;
    int spread, packed, last;
    int64_t height, width, panels, down, across;
} scattering;

static void find_groups(scattering *d, const presk_call *call, int last) {
    d->call = call, d->last = last;
    find_group(&d->batch, call, call->rank, BATCH), find_group(&d->depth, call, call->rank, DEPTH);
    find_group(&d->kept[0], call, call->rank, ROWS), find_group(&d->kept[1], call, call->rank, COLUMNS);
}

static inline void spread_operand(scattering *d, int operand) {
    d->spread = operand, d->packed = 3 - operand;
    d->rows = &d->kept[operand - 1], d->columns = &d->kept[2 - operand];
}

static inline presk_dtype dtype_of(const presk_call *call, int operand) {
    return dtype_at(call, operand == 1 ? PRESK_LEFT_BIT : PRESK_RIGHT_BIT);
}

/* An operand from so many elements on. Its lists are still to be given. */
static inline listed_block operand_at(const presk_call *call, int operand, presk_dtype wide, int64_t offset) {
    presk_dtype dtype = operand ? dtype_of(call, operand) : wide;
    return shifted((listed_block){.start = call->p[operand], .dtype = dtype}, offset);
}

/* One offset in each cache line of a block, whose lines have so many elements. At most `most`. */
static int64_t list_wishes(int64_t *to, int64_t most, listed_block x, int64_t line) {
    int64_t lanes[MOST_LANES], lines[SCATTERED_DEPTH], width = 0, height = 0, count = 0;
    for (int64_t j = 0; j < x.width; j++)
        if (!width || (uint64_t)(x.lanes[j] - lanes[width - 1]) >= (uint64_t)line) lanes[width++] = x.lanes[j];
    for (int64_t k = 0; k < x.height; k++)
        if (!height || (uint64_t)(x.lines[k] - lines[height - 1]) >= (uint64_t)line) lines[height++] = x.lines[k];
    for (int64_t j = 0; j < width && count + height <= most; j++)
        for (int64_t k = 0; k < height; k++) to[count++] = lanes[j] + lines[k];
    return count;
}
#endif

typedef struct {
    REAL panel[SCATTERED_DEPTH * NR], sums[SCATTERED_ROWS * NR], widened[SCATTERED_DEPTH * LEAVING_ROWS];
    int64_t a_rows[SCATTERED_ROWS], c_rows[SCATTERED_ROWS], a_deep[SCATTERED_DEPTH], b_deep[SCATTERED_DEPTH];
    int64_t b_columns[NR], c_columns[NR], places[LEAVING_ROWS], counting[LEAVING_ROWS];
    int64_t widened_deep[SCATTERED_DEPTH], wishes[MOST_WISHES + SCATTERED_DEPTH];
} TYPED(scattered_space);
_Static_assert(sizeof(TYPED(scattered_space)) <= PRESK_WORKSPACE, "a block fits the workspace");

/* Adds the block of the depth that is in the panel, from `k` on, to all the rows of a task. */
static void TYPED(scattered_block)(const scattering *d, TYPED(scattered_space) * own, listed_block a, listed_block c,
                                   int64_t k, const REAL *soon, int64_t wishes) {
    const int64_t pitch = parts_of(c.width, W) * W, *wanted = own->wishes + wishes;
    const int resumes = (d->call->flags & PRESK_RESUMES) != 0, ends = k + a.height == d->depth.count;
    const int in_place = pitch == c.width && is_evenly_spaced(c.lanes, c.width, 1);
    TYPED(chains) x = {.a = (const REAL *)a.start, .b = own->panel, .deep = a.lines, .depth = a.height,
                       .vectors = pitch / W, .how = (resumes || k ? CHAIN_RESUMES : 0) | (ends ? d->last : 0),
                       .soon = soon};
    x.how |= in_place ? CHAIN_GOES_ON : 0;
    for (int64_t i = 0; i < LEAVING_ROWS; i++) own->places[i] = i * pitch;
    for (int64_t i = 0; i < c.height; i += LEAVING_ROWS) {
        x.count = least(LEAVING_ROWS, c.height - i), x.rows = a.lanes + i;
        const listed_block part = through(c, c.lines + i, x.count, c.lanes, c.width);
        if (a.dtype != WIDE) {
            TYPED(copy_in)(own->widened, LEAVING_ROWS, through(a, a.lines, a.height, x.rows, x.count));
            x.a = own->widened, x.rows = own->counting, x.deep = own->widened_deep;
        }
        if (in_place) x.c = (REAL *)c.start + c.lanes[0], x.places = part.lines;
        else x.c = own->sums + (k || !ends ? i * pitch : 0), x.places = own->places;
        if (resumes && !k && !in_place) TYPED(copy_in)(x.c, pitch, part);
        x.wanted = wishes > 0 ? wanted - wishes : wanted;
        wishes = TYPED(run_chains)(x, wishes);
        if (ends && !in_place) TYPED(copy_out)(x.c, pitch, part);
    }
}

static void TYPED(scattered_share)(void *context, int64_t task, int64_t worker) {
    const scattering *d = context;
    TYPED(scattered_space) *own = workspace_of(d->call, worker);
    const int64_t item = task / d->across / d->down, first_row = task / d->across % d->down * d->height;
    const int64_t rows = least(d->height, d->rows->count - first_row), first = task % d->across * d->panels * d->width;
    const int64_t end = least(first + d->panels * d->width, d->columns->count), depth = d->depth.count;
    const int64_t deepest = depth ? parts_of(depth, parts_of(depth, SCATTERED_DEPTH)) : 1;
    const listed_block c = operand_at(d->call, 0, WIDE, line_at(&d->batch, 0, item));
    const listed_block a = operand_at(d->call, d->spread, WIDE, line_at(&d->batch, d->spread, item));
    listed_block b = operand_at(d->call, d->packed, WIDE, line_at(&d->batch, d->packed, item));
    if (rows <= 0 || first >= end) return;
    list_lines(own->a_rows, d->rows, d->spread, first_row, rows);
    list_lines(own->c_rows, d->rows, 0, first_row, rows);
    for (int64_t i = 0; a.dtype != WIDE && i < LEAVING_ROWS; i++) own->counting[i] = i;
    for (int64_t k = 0; a.dtype != WIDE && k < deepest; k++) own->widened_deep[k] = k * LEAVING_ROWS;

    /* The lists of b are one block ahead, so that the tiles can fetch what they name. */
    b = through(b, own->b_deep, least(deepest, depth), own->b_columns, least(d->width, end - first));
    list_lines(own->b_deep, &d->depth, d->packed, 0, b.height);
    list_lines(own->b_columns, d->columns, d->packed, first, b.width);
    for (int64_t j = first, k = 0; j < end;) {
        const int64_t width = b.width, length = b.height, ends = k + length == depth;
        const int64_t next_j = ends ? j + width : j, next_k = ends ? 0 : k + length;
        TYPED(copy_in)(own->panel, parts_of(width, W) * W, b);
        if (!k) list_lines(own->c_columns, d->columns, 0, j, width);
        if (j == first || deepest < depth) list_lines(own->a_deep, &d->depth, d->spread, k, length);
        int64_t wishes = 0;
        if (next_j < end) {
            b.height = least(deepest, depth - next_k), b.width = least(d->width, end - next_j);
            if (deepest < depth) list_lines(own->b_deep, &d->depth, d->packed, next_k, b.height);
            if (ends) list_lines(own->b_columns, d->columns, d->packed, next_j, b.width);
            if (b.dtype == WIDE) wishes = list_wishes(own->wishes, MOST_WISHES, b, LINE / sizeof(REAL));
            memset(own->wishes + wishes, 0, (size_t)length * sizeof(int64_t));
        }
        TYPED(scattered_block)(d, own, through(a, own->a_deep, length, own->a_rows, rows),
                               through(c, own->c_rows, rows, own->c_columns, width), k, (const REAL *)b.start, wishes);
        j = next_j, k = next_k;
    }
}

/* About the cycles of one product of the batch, with the operands as `d` has them. */
static float TYPED(scattered_cost)(const scattering *d) {
    const float rows = (float)d->rows->count, columns = (float)d->columns->count, depth = (float)d->depth.count;
    const float vectors = (float)parts_of(d->columns->count, W), blocks = (float)parts_of(d->rows->count, SCATTERED_ROWS);
    float cycles = (float)(parts_of(d->rows->count, MR / 2) * (MR / 2)) * depth * vectors * (vectors > 1 ? 0.5f : 0.65f);
    cycles += blocks * depth * columns * TYPED(copying)(&d->depth, d->columns, d->packed);
    if (dtype_of(d->call, d->spread) != WIDE)
        cycles += (float)parts_of(d->columns->count, NR) * rows * depth * TYPED(copying)(&d->depth, d->rows, d->spread);
    const int64_t run = run_of(d->columns, 0);
    if (run % NR && (run < d->columns->count || run % W)) cycles += rows * columns * TYPED(copying)(d->rows, d->columns, 0);
    return cycles;
}

/* No kept extent is 0. Tasks divide c, and are as tall as they can be, since each packs its own panels. */
static void TYPED(share_scattered)(scattering *d) {
    float costs[2] = {0, 0};
    for (int operand = 1; operand <= 2 && d->depth.count; operand++)
        spread_operand(d, operand), costs[operand - 1] = TYPED(scattered_cost)(d);
    spread_operand(d, costs[0] <= costs[1] ? 1 : 2);
    const int64_t threads = threads_of(d->call), plenty = threads > 1 ? 8 * threads : 1;
    const int64_t rows = d->rows->count, blocks = parts_of(d->columns->count, NR);
    d->width = part_length(d->columns->count, blocks, W), d->down = parts_of(rows, SCATTERED_ROWS);
    d->panels = parts_of(blocks, parts_of(plenty, d->down * d->batch.count)), d->across = parts_of(blocks, d->panels);
    for (int64_t others = d->across * d->batch.count; d->down * others < plenty && d->down * others % threads;) d->down++;
    d->height = part_length(rows, d->down, rows > 8 * LEAVING_ROWS * d->down ? LEAVING_ROWS : MR);
    share_tasks(d->call, d->batch.count * d->down * d->across, TYPED(scattered_share), d);
}

static void TYPED(scattered)(const presk_call *call) {
    scattering d;
    find_groups(&d, call, 0);
    TYPED(share_scattered)(&d);
}

#include "channelwise.h"

/* `last` is what each chain does at its end. */
static void TYPED(windowed)(const presk_call *call, int last) {
    scattering d;
    find_groups(&d, call, last);
    if (!TYPED(channelwise)(&d)) TYPED(share_scattered)(&d);
}

#include "phases.h"
#include "overlapped.h"

/* A product of windows. It has the operands and axes of any product, and those of its lattices or overlaps. */
static void TYPED(call_windowed)(const presk_call *call) {
    const int64_t levels = levels_of(call);
    own_call plain;
    for (int64_t axis = 0; axis < call->rank - 2 * levels; axis++)
        if (!call->n[axis] && group_of(call, axis) != DEPTH) return;
    for (int64_t level = 0; level < levels; level++)
        if (!overlap_of(call, level).length) return;
    if (levels && dtype_at(call, PRESK_ROUNDING_BIT) == WIDE && as_tiling(&plain, call)) TYPED(windowed)(&plain.call, CHAIN_ADDS_ZERO);
    else if (levels) TYPED(overlapped)(call);
    else if (!TYPED(by_phases)(call)) TYPED(windowed)(call, 0);
}
