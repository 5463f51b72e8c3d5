/* A batch of products that are too thin for vectors, as in a depthwise convolution and the gradient
 * of its filters. Each lane takes one product of the batch. The stretch of the image that a block of
 * windows covers is transposed once, however they overlap. Included by scattered.h. */
#ifndef PRESK_CHANNELWISE_H
#define PRESK_CHANNELWISE_H
/* The most lines in a block, on either side, and how far apart they may lie. Several columns halve it. */
enum { CHANNEL_LINES = 1024, CHANNEL_SPAN = MOST_LINES / 2, CHANNEL_COLUMNS = 8 };

/* So many offsets from the first on, which lie from `low` to `high`. */
typedef struct {
    int64_t count, low, high;
} stretch;

/* It ends before an offset that lies more than `gap` outside it, or makes it longer than `most`. */
static stretch stretch_of(const int64_t *offsets, int64_t count, int64_t gap, int64_t most) {
    stretch x = {1, offsets[0], offsets[0]};
    for (; x.count < count; x.count++) {
        const int64_t at = offsets[x.count], low = least(at, x.low), high = at > x.high ? at : x.high;
        if (at > x.high + gap || at < x.low - gap || high - low >= most) break;
        x.low = low, x.high = high;
    }
    return x;
}

static int64_t common_divisor(int64_t divisor, const axis_group *g, int operand) {
    for (int64_t k = 0; k < g->rank; k++)
        for (int64_t other = g->axes[k].n > 1 ? g->axes[k].s[operand] : 0, rest; other; divisor = other, other = rest)
            rest = divisor % other;
    return divisor < 0 ? -divisor : divisor;
}

/* The spread operand's strides along the rows and the depth count vectors in a copy, each `unit` apart.
 * A block has so many `lines`, and a tile so many columns as its `vectors`. */
typedef struct {
    const scattering *d;
    int64_t unit, depth_span, lines, vectors;
} channels;
#endif

typedef struct {
    REAL covered[2 * CHANNEL_SPAN * W], panel[CHANNEL_LINES / 2 * NR], sums[CHANNEL_LINES / 2 * CHANNEL_COLUMNS * W];
    int64_t a_rows[CHANNEL_LINES], c_rows[CHANNEL_LINES], a_deep[CHANNEL_LINES], b_deep[CHANNEL_LINES];
    int64_t places[CHANNEL_LINES], evenly[2 * CHANNEL_SPAN];
} TYPED(channel_space);
_Static_assert(sizeof(TYPED(channel_space)) <= PRESK_WORKSPACE, "a block fits the workspace");

/* All the depth of a stretch of the rows. `x` has the lanes of c, a and b, and `spaced` counts `evenly`. */
static void TYPED(channel_rows)(const channels *h, TYPED(channel_space) * own, const listed_block *x, int64_t first,
                                stretch rows, int64_t *spaced) {
    const scattering *d = h->d;
    const listed_block a = x[d->spread], b = x[d->packed];
    TYPED(chains) t = {.b = own->panel, .rows = own->a_rows + first, .places = own->places, .count = rows.count,
                       .vectors = h->vectors, .lanewise = 1};
    const int64_t columns = d->columns->count, width = parts_of(columns, t.vectors) * t.vectors;
    for (int64_t k0 = 0; k0 < d->depth.count; k0 += h->lines) {
        const int64_t listed = least(h->lines, d->depth.count - k0);
        list_lines(own->a_deep, &d->depth, d->spread, k0, listed);
        list_lines(own->b_deep, &d->depth, d->packed, k0, listed);
        for (int64_t k = 0; k < listed; k += t.depth) {
            const stretch deep = stretch_of(own->a_deep + k, listed - k, rows.high - rows.low + W * W, CHANNEL_SPAN * W);
            const int64_t low = rows.low + deep.low, span = (rows.high + deep.high - low) / W + 1;
            for (; *spaced < span; ++*spaced) own->evenly[*spaced] = *spaced * h->unit;
            TYPED(copy_in)(own->covered, W, through(shifted(a, low / W * h->unit), own->evenly, span, a.lanes, a.width));
            t.a = own->covered - low, t.deep = own->a_deep + k, t.depth = deep.count;
            t.how = (k0 + k ? CHAIN_RESUMES : 0) | (k0 + k + t.depth == d->depth.count ? d->last : 0);
            for (int64_t j = 0; j < width; j++) {
                const listed_block column = shifted(b, line_at(d->columns, d->packed, least(j, columns - 1)));
                TYPED(copy_in)(own->panel + j % t.vectors * W, t.vectors * W,
                               through(column, own->b_deep + k, t.depth, b.lanes, b.width));
                t.c = own->sums + j / t.vectors * t.vectors * W;
                if ((j + 1) % t.vectors == 0) TYPED(run_chains)(t, 0);
            }
        }
    }
    for (int64_t j = 0; j < columns; j++) {
        const listed_block c = shifted(x[0], line_at(d->columns, 0, j));
        TYPED(copy_out)(own->sums + j * W, width * W, through(c, own->c_rows + first, rows.count, c.lanes, c.width));
    }
}

static void TYPED(channel_share)(void *context, int64_t task, int64_t worker) {
    const channels *h = context;
    const scattering *d = h->d;
    TYPED(channel_space) *own = workspace_of(d->call, worker);
    const int64_t lane = task / d->down * W, first = task % d->down * d->height;
    const int64_t end = least(first + d->height, d->rows->count);
    int64_t lanes[3][W], spaced = 0;
    listed_block x[3];
    for (int k = 0; k < 3; k++) {
        x[k] = through(operand_at(d->call, k, WIDE, 0), NULL, 0, lanes[k], least(W, d->batch.count - lane));
        list_lines(lanes[k], &d->batch, k, lane, x[k].width);
    }
    const int64_t pitch = parts_of(d->columns->count, h->vectors) * h->vectors * W;
    for (int64_t i = 0; i < least(h->lines, end - first); i++) own->places[i] = i * pitch;
    for (int64_t i0 = first; i0 < end;) {
        const int64_t listed = least(h->lines, end - i0);
        int64_t i = 0;
        list_lines(own->a_rows, d->rows, d->spread, i0, listed);
        list_lines(own->c_rows, d->rows, 0, i0, listed);
        do {
            const stretch rows = stretch_of(own->a_rows + i, listed - i, h->depth_span + W * W, CHANNEL_SPAN * W);
            /* A stretch that only the end of the list stops is listed again, with what follows it. */
            if (i > listed / 2 && i + rows.count == listed && i0 + listed < end) break;
            TYPED(channel_rows)(h, own, x, i, rows, &spaced);
            i += rows.count;
        } while (i < listed);
        i0 += i;
    }
}

/* Returns whether the product is of this kind, and has been computed. */
static int TYPED(channelwise)(scattering *d) {
    spread_operand(d, d->kept[0].count >= d->kept[1].count ? 1 : 2);
    const int64_t columns = d->columns->count, apart = d->batch.axes[0].s[d->spread];
    if (columns > least(CHANNEL_COLUMNS, W / 2) || d->batch.count <= 2 * columns || !d->depth.count) return 0;
    channels h = {d, common_divisor(common_divisor(0, d->rows, d->spread), &d->depth, d->spread), 0,
                  columns > 1 ? CHANNEL_LINES / 2 : CHANNEL_LINES, columns > 1 ? NV : 1};
    /* Then the stretch of one product would hold the elements of the others too. */
    if (!h.unit || (h.unit < apart && apart < W)) return 0;
    axis_group *counted[] = {&d->kept[d->spread - 1], &d->depth};
    for (int side = 0; side < 2; side++) {
        for (walked_axis *x = counted[side]->axes; x < counted[side]->axes + counted[side]->rank; x++) {
            const int64_t step = x->s[d->spread] = x->s[d->spread] / h.unit * W;
            h.depth_span += side * (x->n - 1) * (step < 0 ? -step : step);
        }
    }
    const int64_t vectors = parts_of(d->batch.count, W), threads = threads_of(d->call), rows = d->rows->count;
    d->down = least(parts_of(4 * threads, vectors), parts_of(rows, CHANNEL_LINES));
    while (vectors * d->down < threads && rows > TALL_ROWS * d->down) d->down++;
    d->height = parts_of(rows, d->down);
    share_tasks(d->call, vectors * d->down, TYPED(channel_share), &h);
    return 1;
}
