/* The gradient of a convolution's input: a product for each element of each window, which is added
 * where that element came from. Only a box of the result and its partial sums ever have memory.
 *
 * The call's last axes are a pair for each level: the windows' starts, and their taps. The first level
 * adds the products that meet along its axis, from +0 by increasing start, which is by decreasing tap.
 * Each further level does so with the sums of the one before. After c, a and b, each level has two
 * counters: the place in c that a start and a tap reach, and the number of places. c's stride along the
 * starts is that of the places. Included by scattered.h. */
#ifndef PRESK_OVERLAPPED_H
#define PRESK_OVERLAPPED_H
/* The most places in a box, and the bytes of its sums, of the filters, and of a copy of its part of a. */
enum { BOX_PLACES = 512, BOX_BYTES = 192 << 10, FILTER_BYTES = 640 << 10, MOST_TAPS = 512 };

/* An axis of the result. Start i and tap t reach `i * stride + t * dilation + shift`, of `length` places,
 * `chunk` of which make a box. `c`, `a` and `b` are the strides of a place, a start and a tap. */
typedef struct {
    int64_t starts, taps, stride, dilation, shift, length, c, a, b, chunk;
} overlap;

static overlap overlap_of(const presk_call *call, int64_t level) {
    const int64_t apart = call->rank + 1, axis = call->rank - 2 * ((call->flags >> PRESK_OVERLAPS_BIT) - level);
    const int64_t *s = call->s + axis, *place = s + (3 + 2 * level) * apart;
    char *const *counters = call->p + 3 + 2 * level;
    return (overlap){call->n[axis], call->n[axis + 1], place[0], place[1], (intptr_t)counters[0],
                     (intptr_t)counters[1], s[0], s[apart], s[2 * apart + 1], 0};
}

/* Whether each place gets the one product at its own position, so that nothing overlaps. */
static int are_windows_single(const presk_call *call) {
    for (int64_t level = 0; level < call->flags >> PRESK_OVERLAPS_BIT; level++) {
        const overlap x = overlap_of(call, level);
        if (x.taps != 1 || x.stride != 1 || x.shift || x.starts != x.length) return 0;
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
 * `lanewise` a moves along them too. Each task has `each` boxes, at one line of `outer`. */
typedef struct {
    const presk_call *call;
    axis_group lanes, outer, depth, taps;
    overlap axes[PRESK_MAX_RANK];
    int64_t rank, levels, summing[PRESK_MAX_RANK];
    int64_t width, blocks, boxes, each, parts;
    int lanewise, holds_all_taps;
} overlapping;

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

/* The part of a that a box reads is transposed behind the filters, if the lanes need it. */
typedef struct {
    REAL sums[BOX_BYTES / sizeof(REAL)], filters[FILTER_BYTES / sizeof(REAL)];
    int64_t a_deep[MOST_LINES], b_deep[MOST_LINES], copied_deep[MOST_LINES], sources[MOST_LINES];
    int64_t places[BOX_PLACES], taps[MOST_TAPS], lanes[3][NR];
} TYPED(overlap_space);
_Static_assert(sizeof(TYPED(overlap_space)) <= PRESK_WORKSPACE, "a box fits the workspace");
#define COPIED_VECTORS (FILTER_BYTES / 2 / VECTOR_BYTES)

/* A box, and what its task knows. `copied` has the starts that a copy of a holds, if `is_copied`. */
typedef struct {
    const overlapping *d;
    TYPED(overlap_space) * own;
    listed_block x[3];
    interval places[PRESK_MAX_RANK], copied[PRESK_MAX_RANK];
    int64_t pitch, count;
    int is_copied;
} TYPED(box);

/* The filters of so many taps, each a panel over the whole depth. */
static void TYPED(pack_filters)(const TYPED(box) * box, int64_t first, int64_t count) {
    TYPED(overlap_space) *own = box->own;
    const int64_t depth = box->d->depth.count;
    listed_block b = box->x[2];
    list_lines(own->taps, &box->d->taps, 2, first, count);
    /* Neighbouring taps of neighbouring filters are one run, which is turned at once. */
    for (int64_t k = 0, each = count > 1 ? 1 : depth; k < depth; k += each) {
        b.start = box->x[2].start + (count > 1 ? own->b_deep[k] : own->taps[0]) * (int64_t)sizeof(REAL);
        b.lines = count > 1 ? own->taps : own->b_deep, b.height = count > 1 ? count : depth;
        TYPED(copy_in)(own->filters + k * box->pitch, count > 1 ? depth * box->pitch : box->pitch, b);
    }
}

/* Transposes a at the starts in `copied`, unless they are too many. */
static int TYPED(copy_starts)(TYPED(box) * box) {
    const overlapping *d = box->d;
    TYPED(overlap_space) *own = box->own;
    listed_block a = box->x[1];
    axis_group g;
    int64_t offset = 0;
    clear_group(&g);
    for (int64_t k = 0; k < d->rank; k++) {
        add_outer_axis(&g, (walked_axis){box->copied[k].count, {0, d->axes[k].a, 0}});
        offset += box->copied[k].first * d->axes[k].a;
    }
    if (g.count > MOST_LINES || g.count * d->depth.count > COPIED_VECTORS) return 0;
    list_lines(own->sources, &g, 1, 0, g.count);
    for (int64_t k = 0; k < d->depth.count; k++) {
        a.start = box->x[1].start + (offset + own->a_deep[k]) * (int64_t)sizeof(REAL);
        TYPED(copy_in)(own->filters + (COPIED_VECTORS + k) * W, d->depth.count * W,
                       through(a, own->sources, g.count, a.lanes, a.width));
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

/* Adds the products of one tap, which `tap` has for each axis, to the first level's sums. */
static void TYPED(add_tap)(TYPED(box) * box, const int64_t *tap, int64_t number) {
    const overlapping *d = box->d;
    TYPED(overlap_space) *own = box->own;
    interval starts[PRESK_MAX_RANK];
    for (int64_t k = 0; k < d->rank; k++)
        if (!(starts[k] = starts_reaching(&d->axes[k], box->places[k], tap[k], tap[k])).count) return;
    if (!d->holds_all_taps) TYPED(pack_filters)(box, number, 1);
    if (d->lanewise && !box->is_copied) {
        memcpy(box->copied, starts, (size_t)d->rank * sizeof(interval));
        TYPED(copy_starts)(box);
    }
    TYPED(chains) t = {.a = d->lanewise ? own->filters + COPIED_VECTORS * W : (const REAL *)box->x[1].start,
                       .b = own->filters + d->holds_all_taps * number * d->depth.count * box->pitch, .c = own->sums,
                       .rows = own->sources, .deep = d->lanewise ? own->copied_deep : own->a_deep,
                       .places = own->places, .depth = d->depth.count, .vectors = box->pitch / W,
                       .lanewise = d->lanewise, .how = CHAIN_ADDS};
    axis_group g;
    clear_group(&g);
    for (int64_t k = 0, place = box->pitch, copied = t.depth * W; k < d->rank; k++) {
        const overlap *x = &d->axes[k];
        const int64_t start = d->lanewise ? copied : x->a;
        add_outer_axis(&g, (walked_axis){starts[k].count, {place * x->stride, start, 0}});
        t.c += (starts[k].first * x->stride + tap[k] * x->dilation + x->shift - box->places[k].first) * place;
        t.a += (starts[k].first - (d->lanewise ? box->copied[k].first : 0)) * start;
        place *= box->places[k].count, copied *= d->lanewise ? box->copied[k].count : 1;
    }
    if (d->lanewise && t.depth == 1) {
        TYPED(add_single_terms)(&t, own, &g);
        return;
    }
    t.count = g.count;
    list_lines(own->places, &g, 0, 0, g.count), list_lines(own->sources, &g, 1, 0, g.count);
    TYPED(run_chains)(t, 0);
}

/* The sums start as +0, and are left so. A level adds +0 where no window reaches, which changes nothing. */
static void TYPED(sum_box)(TYPED(box) * box) {
    const overlapping *d = box->d;
    TYPED(overlap_space) *own = box->own;
    const int64_t vectors = box->count * box->pitch / W, top = d->levels ? d->levels - 1 : 0;
    TYPED(vector) *sums = (TYPED(vector) *)own->sums;
    int64_t tap[PRESK_MAX_RANK];
    for (int64_t k = 0; k < d->rank; k++) {
        tap[k] = d->axes[k].taps - 1;
        box->copied[k] = starts_reaching(&d->axes[k], box->places[k], 0, tap[k]);
    }
    box->is_copied = d->lanewise && TYPED(copy_starts)(box);
    memset(sums, 0, (size_t)((top + 1) * vectors) * VECTOR_BYTES);
    for (int64_t left = d->depth.count ? d->taps.count : 0; left > 0; left--) {
        int64_t number = 0;
        for (int64_t k = d->rank - 1; k >= 0; k--) number = number * d->axes[k].taps + tap[k];
        TYPED(add_tap)(box, tap, number);
        for (int64_t level = 0; level < top + (d->levels > 0) && --tap[d->summing[level]] < 0; level++) {
            tap[d->summing[level]] = d->axes[d->summing[level]].taps - 1;
            TYPED(vector) *restrict from = sums + level * vectors, *restrict to = from + vectors;
            for (int64_t i = 0; level < top && i < vectors; i++) to[i] += from[i], from[i] = (TYPED(vector)){0};
        }
    }
    axis_group g;
    listed_block c = box->x[0];
    clear_group(&g);
    for (int64_t k = 0; k < d->rank; k++) {
        add_outer_axis(&g, (walked_axis){box->places[k].count, {d->axes[k].c, 0, 0}});
        c.start += box->places[k].first * d->axes[k].c * (int64_t)sizeof(REAL);
    }
    list_lines(own->places, &g, 0, 0, g.count);
    TYPED(copy_out)((REAL *)(sums + top * vectors), box->pitch, through(c, own->places, g.count, c.lanes, c.width));
}

static void TYPED(overlap_share)(void *context, int64_t task, int64_t worker) {
    const overlapping *d = context;
    const int64_t lane = task % d->blocks * d->width, first = task / d->blocks % d->parts * d->each;
    const int64_t item = task / d->blocks / d->parts, width = least(d->width, d->lanes.count - lane);
    TYPED(box) box;
    TYPED(overlap_space) *own = box.own = workspace_of(d->call, worker);
    box.d = d, box.pitch = parts_of(width, W) * W;
    for (int k = 0; k < 3; k++) {
        box.x[k] = through(operand_at(d->call, k, WIDE, line_at(&d->outer, k, item)), NULL, 0, own->lanes[k], width);
        list_lines(own->lanes[k], &d->lanes, k, lane, width);
    }
    list_lines(own->a_deep, &d->depth, 1, 0, d->depth.count), list_lines(own->b_deep, &d->depth, 2, 0, d->depth.count);
    for (int64_t k = 0; d->lanewise && k < d->depth.count; k++) own->copied_deep[k] = k * W;
    if (d->holds_all_taps && d->taps.count) TYPED(pack_filters)(&box, 0, d->taps.count);
    for (int64_t number = first; number < least(first + d->each, d->boxes); number++) {
        box.count = 1;
        for (int64_t k = 0, rest = number; k < d->rank; k++) {
            const overlap *x = &d->axes[k];
            const int64_t chunks = parts_of(x->length, x->chunk), start = rest % chunks * x->chunk;
            box.places[k] = (interval){start, least(x->chunk, x->length - start)};
            box.count *= box.places[k].count, rest /= chunks;
        }
        TYPED(sum_box)(&box);
    }
}

/* The vectors lie along b's own axes, or else along whichever others fill them better. */
static void TYPED(choose_lanes)(overlapping *d, int64_t rank) {
    static const int groups[] = {COLUMNS, BATCH, ROWS};
    int best = COLUMNS;
    float most = 0;
    for (int k = 0; k < 3; k++) {
        find_group(&d->lanes, d->call, rank, groups[k]);
        const float filled = (float)d->lanes.count / (float)parts_of(d->lanes.count, W) * (k ? 0.45f : 1);
        if (filled > most) most = filled, best = groups[k];
    }
    find_group(&d->lanes, d->call, rank, ROWS);
    for (int64_t k = 0; best != ROWS && k < d->lanes.rank; k++) {
        const walked_axis x = d->lanes.axes[k];
        add_box_axis(d, (overlap){x.n, 1, 1, 1, 0, x.n, x.s[0], x.s[1], 0, 0});
    }
    find_group(&d->lanes, d->call, rank, best), clear_group(&d->outer);
    for (int k = 0; k < 2; k++)
        if (groups[k] != best) add_group(&d->outer, d->call, rank, groups[k]);
    d->lanewise = best != COLUMNS;
}

/* c is not empty, all three operands have one type, and the depth is at most MOST_LINES. */
static void TYPED(overlapped)(const presk_call *call) {
    const int64_t levels = call->flags >> PRESK_OVERLAPS_BIT, rank = call->rank - 2 * levels;
    overlapping d;
    d.call = call, d.rank = d.levels = 0;
    find_group(&d.depth, call, rank, DEPTH);
    TYPED(choose_lanes)(&d, rank);
    for (int64_t level = 0; level < levels; level++) {
        const overlap x = overlap_of(call, level);
        const int64_t at = add_box_axis(&d, x);
        if (x.taps > 1) d.summing[d.levels++] = at; /* Adding one sum to +0 leaves it as it is. */
    }
    clear_group(&d.taps);
    for (int64_t k = 0; k < d.rank; k++) add_outer_axis(&d.taps, (walked_axis){d.axes[k].taps, {0, 0, d.axes[k].b}});

    /* Narrower blocks are better than packing the filters again for each box. */
    const int64_t depth = d.depth.count ? d.depth.count : 1, room = FILTER_BYTES / VECTOR_BYTES / (1 + d.lanewise) / depth;
    const int64_t fitting = d.taps.count && d.taps.count <= MOST_TAPS ? room / d.taps.count : 0;
    const int64_t widest = d.lanewise ? 1 : least(NV, parts_of(d.lanes.count, W));
    d.holds_all_taps = fitting >= least(2, widest);
    d.blocks = parts_of(d.lanes.count, least(widest, d.holds_all_taps ? fitting : room) * W);
    d.width = part_length(d.lanes.count, d.blocks, W), d.blocks = parts_of(d.lanes.count, d.width);

    const int64_t threads = threads_of(call), others = d.blocks * d.outer.count;
    int64_t most = least(BOX_PLACES, BOX_BYTES / (int64_t)sizeof(REAL) / d.width / (d.levels ? d.levels : 1));
    if (d.lanewise) most = least(most, parts_of(COPIED_VECTORS / depth, 2));
    for (cut_boxes(&d, most); d.boxes * others < 4 * threads && d.boxes * others % threads && most > 64;)
        cut_boxes(&d, most = most * 3 / 4);
    d.each = parts_of(d.boxes, threads > 1 ? parts_of(4 * threads, others) : 1), d.parts = parts_of(d.boxes, d.each);
    share_tasks(call, others * d.parts, TYPED(overlap_share), &d);
}

#undef COPIED_VECTORS
