/* The gradient of a convolution's input: a product for each element of each window, which is added
 * where that element came from. Only a box of the result and its partial sums ever have memory.
 *
 * The call's last axes are a pair for each level: the windows' starts, and their taps. The first level
 * adds the products that meet along its axis, from +0 by increasing start, which is by decreasing tap.
 * Each further level does so with the sums of the one before. Each may first round its terms.
 *
 * After c, a and b, each level has four counters: the place in c that a start and a tap reach, the
 * number of places, and the period and the remainder of the places that anything reads. The others
 * need not be computed. A period above 1 has a stride of 1. c's stride along the starts is that of
 * the places. Included by scattered.h. */
#ifndef PRESK_OVERLAPPED_H
#define PRESK_OVERLAPPED_H
/* The most places in a box, and the bytes of its sums, and those of the filters with a copy of its part of a. */
enum { BOX_PLACES = 256, BOX_BYTES = 192 << 10, FILTER_BYTES = 640 << 10, MOST_TAPS = 512, FILTERS_AHEAD = 4 };

/* An axis of the result. Start i and tap t reach `i * stride + t * dilation + shift`, of `length` places,
 * `chunk` of which make a box. `c`, `a` and `b` are the strides of a place, a start and a tap. */
typedef struct {
    int64_t starts, taps, stride, dilation, shift, length, period, remainder, c, a, b, chunk;
} overlap;

static inline int64_t levels_of(const presk_call *call) { return call->flags >> PRESK_OVERLAPS_BIT & 0xFF; }

static overlap overlap_of(const presk_call *call, int64_t level) {
    const int64_t apart = call->rank + 1, axis = call->rank - 2 * (levels_of(call) - level);
    const int64_t *s = call->s + axis, *place = s + (3 + 4 * level) * apart;
    char *const *counters = call->p + 3 + 4 * level;
    return (overlap){call->n[axis], call->n[axis + 1], place[0], place[1], (intptr_t)counters[0],
                     (intptr_t)counters[1], (intptr_t)counters[2], (intptr_t)counters[3], s[0], s[apart], s[2 * apart + 1], 0};
}

/* If the windows tile the result, so that each place gets one product, the taps become kept axes. */
static int as_tiling(own_call *plain, const presk_call *call) {
    const int64_t levels = levels_of(call), apart = call->rank + 1;
    copy_call(plain, call);
    for (int64_t level = 0, axis = call->rank - 2 * levels; level < levels; level++, axis += 2) {
        const overlap x = overlap_of(call, level);
        if (x.stride != x.taps || (x.dilation > 1 && x.taps > 1) || x.shift || x.starts * x.taps != x.length) return 0;
        plain->s[axis] = x.c * x.stride, plain->s[axis + 1] = x.c;
        plain->s[apart + axis + 1] = plain->s[2 * apart + axis] = 0;
    }
    return 1;
}

typedef struct {
    int64_t first, count;
} interval;

/* The starts from which one of the taps between two reaches one of these places. */
static interval starts_reaching(const overlap *x, interval places, int64_t least_tap, int64_t most_tap) {
    const int64_t low = places.first - x->shift - most_tap * x->dilation;
    const int64_t high = places.first + places.count - x->shift - least_tap * x->dilation;
    const int64_t first = low > 0 ? parts_of(low, x->stride) : 0;
    const int64_t end = high > 0 ? least(parts_of(high, x->stride), x->starts) : 0;
    return (interval){first, end > first ? end - first : 0};
}

/* `axes` are those of a box, from the innermost in c, and `summing` has the numbers of those whose
 * taps are added, from the first level. The vectors lie along `lanes`, in blocks of `width`. With
 * `lanewise` a moves along them too, and a tile has so many `columns` as its `vectors`. Each task has
 * `each` boxes, at one line of `outer`. */
typedef struct {
    const presk_call *call;
    axis_group lanes, columns, outer, depth, taps;
    overlap axes[PRESK_MAX_RANK];
    int64_t rank, levels, summing[PRESK_MAX_RANK];
    int64_t width, blocks, vectors, boxes, each, parts;
    presk_dtype rounding;
    int lanewise, needs_copy, holds_all_taps;
} overlapping;

/* Of one start, in a copy of a. An odd number spreads the starts over the cache's sets. */
static inline int64_t record_vectors(const overlapping *d, int lanes) {
    return (d->lanewise ? d->depth.count : parts_of(d->depth.count, lanes)) | 1;
}

/* Returns the axis's number. */
static int64_t add_box_axis(overlapping *d, overlap x) {
    int64_t at = d->rank++;
    for (; at > 0 && d->axes[at - 1].c > x.c; at--) d->axes[at] = d->axes[at - 1];
    for (int64_t level = 0; level < d->levels; level++) d->summing[level] += d->summing[level] >= at;
    d->axes[at] = x;
    return at;
}

/* Boxes of at most so many places, which take whole lines where they can. */
static void cut_boxes(overlapping *d, int64_t most) {
    d->boxes = 1;
    for (overlap *x = d->axes; x < d->axes + d->rank; most /= x->chunk, x++) {
        x->chunk = parts_of(x->length, parts_of(x->length, most));
        d->boxes *= parts_of(x->length, x->chunk);
    }
}
#endif

/* The part of a that a box reads is transposed behind the filters. Lanewise tiles and narrow types
 * need that. Others gain by it, since the channels of a pixel often lie in one set of the cache. */
typedef struct {
    REAL sums[BOX_BYTES / sizeof(REAL)], filters[FILTER_BYTES / sizeof(REAL)];
    int64_t a_deep[MOST_LINES], b_deep[MOST_LINES], copied_deep[MOST_LINES], sources[MOST_LINES];
    int64_t places[BOX_PLACES], taps[MOST_TAPS], lanes[3][NR];
} TYPED(overlap_space);
_Static_assert(sizeof(TYPED(overlap_space)) <= PRESK_WORKSPACE, "a box fits the workspace");
#define COPIED_VECTORS (FILTER_BYTES / 2 / VECTOR_BYTES)

/* A box, and what its task knows. `copied` has the starts that a copy of a holds, each in
 * `record` elements, and `is_copied` says whether they serve all the taps. */
typedef struct {
    const overlapping *d;
    TYPED(overlap_space) * own;
    listed_block x[3];
    interval places[PRESK_MAX_RANK], copied[PRESK_MAX_RANK];
    REAL *copy;
    int64_t pitch, count, first_column, record;
    int is_copied;
} TYPED(box);

/* The filters of so many taps, each a panel over the whole depth. */
static void TYPED(pack_filters)(const TYPED(box) * box, int64_t first, int64_t count) {
    TYPED(overlap_space) *own = box->own;
    const int64_t depth = box->d->depth.count;
    const axis_group *columns = &box->d->columns;
    listed_block b = box->x[2];
    list_lines(own->taps, &box->d->taps, 2, first, count);
    b.lines = count > 1 ? own->taps : own->b_deep, b.height = count > 1 ? count : depth;
    for (int64_t j = 0; j < box->d->vectors; j++) {
        const listed_block column = shifted(b, line_at(columns, 2, least(box->first_column + j, columns->count - 1)));
        REAL *to = own->filters + j * W;
        if (count == 1) TYPED(copy_in)(to, box->pitch, shifted(column, own->taps[0]));
        /* The taps of a filter are mostly one run, which is turned at once. */
        for (int64_t k = 0; count > 1 && k < depth; k++) {
            const listed_block next = shifted(column, own->b_deep[least(k + FILTERS_AHEAD, depth - 1)] + own->taps[0]);
            for (int64_t lane = 0; lane < b.width; lane++) __builtin_prefetch(shifted(next, b.lanes[lane]).start);
            TYPED(copy_in)(to + k * box->pitch, depth * box->pitch, shifted(column, own->b_deep[k]));
        }
    }
}

/* Transposes a at the starts in `copied`, unless they are too many. */
static int TYPED(copy_starts)(TYPED(box) * box) {
    const overlapping *d = box->d;
    TYPED(overlap_space) *own = box->own;
    axis_group g;
    int64_t offset = 0;
    clear_group(&g);
    for (int64_t k = 0; k < d->rank; k++) {
        add_outer_axis(&g, (walked_axis){box->copied[k].count, {0, d->axes[k].a, 0}});
        offset += box->copied[k].first * d->axes[k].a;
    }
    if (g.count > MOST_LINES || g.count * box->record > own->filters + FILTER_BYTES / sizeof(REAL) - box->copy) return 0;
    list_lines(own->sources, &g, 1, 0, g.count);
    for (int64_t k = 0; k < d->depth.count; k += d->lanewise ? 1 : MOST_LANES) {
        listed_block a = shifted(box->x[1], offset + d->lanewise * own->a_deep[k]);
        if (!d->lanewise) a.lanes = own->a_deep + k, a.width = least(MOST_LANES, d->depth.count - k);
        TYPED(copy_in)(box->copy + own->copied_deep[k], box->record, through(a, own->sources, g.count, a.lanes, a.width));
    }
    return 1;
}

/* A chain of one term from +0 is the rounded product, but for the sign of a zero, which no sum keeps. */
static void TYPED(add_single_terms)(const TYPED(chains) * t, TYPED(overlap_space) * own, axis_group *g) {
    const walked_axis line = g->axes[0];
    const TYPED(vector) filter = *(const TYPED(vector) *)t->b;
    g->count /= line.n, g->axes[0].n = 1;
    list_lines(own->places, g, 0, 0, g->count), list_lines(own->sources, g, 1, 0, g->count);
    for (int64_t i = 0; i < g->count; i++) {
        REAL *to = t->c + own->places[i];
        const REAL *from = t->a + own->sources[i];
        _Pragma("GCC unroll 4") for (int64_t j = 0; j < line.n; j++, to += line.s[0], from += line.s[1])
            *(TYPED(vector) *)to += *(const TYPED(vector) *)from * filter;
    }
}

PRESK_INLINE void TYPED(add_as)(presk_dtype dtype, REAL *restrict to, REAL *restrict from, const int64_t *places,
                                int64_t count, int64_t length) {
    for (int64_t i = 0; i < count; i++)
        for (int64_t at = places[i]; at < places[i] + length; at += W)
            _Pragma("GCC unroll 1") for (int j = 0; j < W; j++) {
                to[at + j] += dtype == WIDE ? from[at + j] : presk_rounded(dtype, (float)from[at + j]);
                from[at + j] = 0;
            }
}

/* Adds so many runs of whole vectors, and leaves +0 where they were. */
static void TYPED(add_rounded)(presk_dtype dtype, REAL *to, REAL *from, const int64_t *places, int64_t count,
                               int64_t length) {
    FOR_TYPE(dtype, TYPED(add_as), to, from, places, count, length);
}

/* Adds the products of one tap, which `tap` has for each axis, to the first level's sums. */
static void TYPED(add_tap)(TYPED(box) * box, const int64_t *tap, int64_t number) {
    const overlapping *d = box->d;
    TYPED(overlap_space) *own = box->own;
    interval starts[PRESK_MAX_RANK];
    for (int64_t k = 0; k < d->rank; k++) {
        const overlap *x = &d->axes[k];
        interval *valid = &starts[k];
        *valid = starts_reaching(x, box->places[k], tap[k], tap[k]);
        while (x->period > 1 && valid->count && (valid->first + tap[k] * x->dilation + x->shift - x->remainder) % x->period)
            valid->first++, valid->count--;
        if (!valid->count) return;
    }
    if (!d->holds_all_taps) TYPED(pack_filters)(box, number, 1);
    if (d->needs_copy && !box->is_copied) {
        memcpy(box->copied, starts, (size_t)d->rank * sizeof(interval));
        TYPED(copy_starts)(box);
    }
    const int reads_copy = d->needs_copy || box->is_copied;
    TYPED(chains) t = {.a = reads_copy ? box->copy : (const REAL *)box->x[1].start,
                       .b = own->filters + d->holds_all_taps * number * d->depth.count * box->pitch, .c = own->sums,
                       .rows = own->sources, .deep = reads_copy ? own->copied_deep : own->a_deep,
                       .places = own->places, .depth = d->depth.count, .vectors = box->pitch / W,
                       .lanewise = d->lanewise, .how = CHAIN_ADDS};
    axis_group g;
    clear_group(&g);
    for (int64_t k = 0, place = box->pitch, copied = box->record; k < d->rank; k++) {
        const overlap *x = &d->axes[k];
        const int64_t start = reads_copy ? copied : x->a;
        const int64_t count = parts_of(starts[k].count, x->period);
        add_outer_axis(&g, (walked_axis){count, {place * x->stride * x->period, start * x->period, 0}});
        t.c += (starts[k].first * x->stride + tap[k] * x->dilation + x->shift - box->places[k].first) * place;
        t.a += (starts[k].first - (reads_copy ? box->copied[k].first : 0)) * start;
        place *= box->places[k].count, copied *= reads_copy ? box->copied[k].count : 1;
    }
    if (d->lanewise && t.depth == 1 && t.vectors == 1 && d->rounding == WIDE) {
        TYPED(add_single_terms)(&t, own, &g);
        return;
    }
    t.count = g.count;
    list_lines(own->places, &g, 0, 0, g.count), list_lines(own->sources, &g, 1, 0, g.count);
    if (d->rounding == WIDE) {
        TYPED(run_chains)(t, 0);
        return;
    }
    /* The products wait at their places behind the last level's sums. */
    REAL *sums = t.c;
    t.c += d->levels * box->count * box->pitch, t.how = 0;
    TYPED(run_chains)(t, 0);
    TYPED(add_rounded)(d->rounding, sums, t.c, own->places, t.count, box->pitch);
}

/* A level adds +0 where no window reaches, which changes nothing. */
static void TYPED(sum_box)(TYPED(box) * box) {
    const overlapping *d = box->d;
    TYPED(overlap_space) *own = box->own;
    const int64_t size = box->count * box->pitch, top = d->levels ? d->levels - 1 : 0;
    int64_t tap[PRESK_MAX_RANK];
    for (int64_t k = 0; k < d->rank; k++) {
        tap[k] = d->axes[k].taps - 1;
        box->copied[k] = starts_reaching(&d->axes[k], box->places[k], 0, tap[k]);
    }
    box->is_copied = (d->needs_copy || (d->taps.count > 1 && run_of(&d->depth, 1) < W)) && TYPED(copy_starts)(box);
    memset(own->sums, 0, (size_t)((top + 1) * size) * sizeof(REAL));
    for (int64_t left = d->depth.count ? d->taps.count : 0; left > 0; left--) {
        int64_t number = 0;
        for (int64_t k = d->rank - 1; k >= 0; k--) number = number * d->axes[k].taps + tap[k];
        TYPED(add_tap)(box, tap, number);
        for (int64_t level = 0; level < d->levels && --tap[d->summing[level]] < 0; level++) {
            tap[d->summing[level]] = d->axes[d->summing[level]].taps - 1;
            if (level == top) break;
            REAL *from = own->sums + level * size;
            TYPED(add_rounded)(d->rounding, from + size, from, &(int64_t){0}, 1, size);
        }
    }
    axis_group g;
    listed_block c = box->x[0];
    clear_group(&g);
    for (int64_t k = 0; k < d->rank; k++) {
        add_outer_axis(&g, (walked_axis){box->places[k].count, {d->axes[k].c, 0, 0}});
        c = shifted(c, box->places[k].first * d->axes[k].c);
    }
    list_lines(own->places, &g, 0, 0, g.count);
    for (int64_t j = 0; j < least(d->vectors, d->columns.count - box->first_column); j++) {
        const listed_block column = shifted(c, line_at(&d->columns, 0, box->first_column + j));
        TYPED(copy_out)(own->sums + top * size + j * W, box->pitch, through(column, own->places, g.count, c.lanes, c.width));
    }
}

static void TYPED(overlap_share)(void *context, int64_t task, int64_t worker) {
    const overlapping *d = context;
    const int64_t lane = task % d->blocks * d->width, first = task / d->blocks % d->parts * d->each;
    const int64_t tiles = parts_of(d->columns.count, d->vectors), rest = task / d->blocks / d->parts;
    const int64_t item = rest / tiles, width = least(d->width, d->lanes.count - lane);
    TYPED(box) box;
    TYPED(overlap_space) *own = box.own = workspace_of(d->call, worker);
    box.d = d, box.pitch = parts_of(width, W) * W * d->vectors, box.first_column = rest % tiles * d->vectors;
    for (int k = 0; k < 3; k++) {
        box.x[k] = through(operand_at(d->call, k, WIDE, line_at(&d->outer, k, item)), NULL, 0, own->lanes[k], width);
        list_lines(own->lanes[k], &d->lanes, k, lane, width);
    }
    list_lines(own->a_deep, &d->depth, 1, 0, d->depth.count), list_lines(own->b_deep, &d->depth, 2, 0, d->depth.count);
    for (int64_t k = 0; k < d->depth.count; k++) own->copied_deep[k] = d->lanewise ? k * W : k;
    box.record = record_vectors(d, W) * W;
    box.copy = own->filters + (d->holds_all_taps ? d->taps.count : 1) * d->depth.count * box.pitch;
    if (d->holds_all_taps && d->taps.count) TYPED(pack_filters)(&box, 0, d->taps.count);
    for (int64_t number = first; number < least(first + d->each, d->boxes); number++) {
        box.count = 1;
        for (int64_t k = 0, left = number; k < d->rank; k++) {
            const overlap *x = &d->axes[k];
            const int64_t chunks = parts_of(x->length, x->chunk), start = left % chunks * x->chunk;
            box.places[k] = (interval){start, least(x->chunk, x->length - start)};
            box.count *= box.places[k].count, left /= chunks;
        }
        TYPED(sum_box)(&box);
    }
}

/* The vectors lie along b's own axes, or else along whichever others fill them better. */
static void TYPED(choose_lanes)(overlapping *d, int64_t rank, int64_t taps) {
    static const int groups[] = {COLUMNS, BATCH, ROWS};
    find_group(&d->columns, d->call, rank, COLUMNS);
    const int64_t columns = d->columns.count, vectors = columns > 1 && d->depth.count <= COPIED_VECTORS / NV ? NV : 1;
    /* Beside its multiply-adds, a lanewise tile pays for the copy of a, which makes deep boxes small. */
    const float steps = (float)vectors + 16.0f / (float)(taps ? taps : 1) + (float)d->depth.count / 32;
    const float speed = (float)columns / (float)parts_of(columns, vectors) / steps;
    int best = COLUMNS;
    float most = 0;
    for (int k = 0; k < 3; k++) {
        find_group(&d->lanes, d->call, rank, groups[k]);
        const float filled = (float)d->lanes.count / (float)parts_of(d->lanes.count, W) * (k ? speed : 1);
        if (filled > most) most = filled, best = groups[k];
    }
    find_group(&d->lanes, d->call, rank, ROWS);
    for (int64_t k = 0; best != ROWS && k < d->lanes.rank; k++) {
        const walked_axis x = d->lanes.axes[k];
        add_box_axis(d, (overlap){x.n, 1, 1, 1, 0, x.n, 1, 0, x.s[0], x.s[1], 0, 0});
    }
    find_group(&d->lanes, d->call, rank, best), clear_group(&d->outer);
    if (best != BATCH) add_group(&d->outer, d->call, rank, BATCH);
    if (best == COLUMNS) clear_group(&d->columns);
    d->lanewise = best != COLUMNS, d->vectors = d->lanewise ? vectors : 1;
}

/* c is not empty, and the depth is at most MOST_LINES. */
static void TYPED(overlapped)(const presk_call *call) {
    const int64_t levels = levels_of(call), rank = call->rank - 2 * levels;
    overlapping d;
    d.call = call, d.rank = d.levels = 0, d.rounding = dtype_at(call, PRESK_ROUNDING_BIT);
    find_group(&d.depth, call, rank, DEPTH);
    int64_t taps = 1;
    for (int64_t level = 0; level < levels; level++) taps *= overlap_of(call, level).taps;
    TYPED(choose_lanes)(&d, rank, taps);
    d.needs_copy = d.lanewise || dtype_of(call, 1) != WIDE;
    for (int64_t level = 0; level < levels; level++) {
        const overlap x = overlap_of(call, level);
        const int64_t at = add_box_axis(&d, x);
        /* Adding one sum to +0 leaves it as it is. */
        if (x.taps > 1 || d.rounding != WIDE) d.summing[d.levels++] = at;
    }
    clear_group(&d.taps);
    for (int64_t k = 0; k < d.rank; k++) add_outer_axis(&d.taps, (walked_axis){d.axes[k].taps, {0, 0, d.axes[k].b}});

    /* Narrower blocks are better than packing the filters again for each box. */
    const int64_t depth = d.depth.count ? d.depth.count : 1;
    const int64_t room = FILTER_BYTES / VECTOR_BYTES / (1 + d.needs_copy) / d.vectors / depth;
    const int64_t fitting = taps && taps <= MOST_TAPS ? room / taps : 0;
    const int64_t widest = d.lanewise ? 1 : least(NV, parts_of(d.lanes.count, W));
    d.holds_all_taps = fitting >= least(2, widest);
    d.blocks = parts_of(d.lanes.count, least(widest, d.holds_all_taps ? fitting : room) * W);
    d.width = part_length(d.lanes.count, d.blocks, W), d.blocks = parts_of(d.lanes.count, d.width);

    const int64_t threads = threads_of(call), others = d.blocks * parts_of(d.columns.count, d.vectors) * d.outer.count;
    int64_t most = least(BOX_PLACES, BOX_BYTES / (int64_t)sizeof(REAL) / d.width / d.vectors / (d.levels + 1));
    if (d.needs_copy) most = least(most, parts_of(COPIED_VECTORS / record_vectors(&d, W), 2));
    for (cut_boxes(&d, most); d.boxes * others < 4 * threads && d.boxes * others % threads && most > 64;)
        cut_boxes(&d, most = most * 3 / 4);
    d.each = parts_of(d.boxes, threads > 1 ? parts_of(4 * threads, others) : 1), d.parts = parts_of(d.boxes, d.each);
    share_tasks(call, others * d.parts, TYPED(overlap_share), &d);
}

#undef COPIED_VECTORS
