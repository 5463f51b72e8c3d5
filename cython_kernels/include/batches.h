/* A batch of products that are each too small to fill vectors: every lane takes one of them.
 * Included by product.h. */

/* Copies so many matrices, `apart` elements from each other, into the lanes. The result has the
 * copy's strides in vectors. A matrix that is compact is copied whole, with any gaps. */
PRESK_INLINE factor TYPED(into_lanes)(REAL *lanes, factor x, int64_t lines, int64_t depth, int64_t apart, int64_t count) {
    const int64_t span = (lines - 1) * x.across + (depth - 1) * x.deep + 1;
    factor matrices = x;
    matrices.deep = apart;
    if (x.across >= 0 && x.deep >= 0 && span <= lines * depth + W) {
        matrices.across = 1;
        TYPED(copy_lines)(lanes, W, matrices, span, count);
        return dense_factor(lanes, x.across, x.deep, WIDE);
    }
    const int along = x.across != 1;
    const int64_t length = along ? depth : lines;
    matrices.across = along ? x.deep : 1;
    for (int64_t i = 0; i < (along ? lines : depth); i++) {
        matrices.start = moved(x, along ? i : 0, along ? 0 : i).start;
        TYPED(copy_lines)(lanes + i * length * W, W, matrices, length, count);
    }
    return dense_factor(lanes, along ? length : 1, along ? 1 : length, WIDE);
}

static int TYPED(is_tiny)(const product *p, int64_t count) {
    /* Alone, a product would read its b in place, or else have to transpose it. */
    const int64_t most = p->b.across == 1 && p->a.dtype == WIDE && p->b.dtype == WIDE ? TINY_TERMS : 2 * TINY_TERMS;
    if (count < W || p->packed || p->b.weights || p->resumes || !p->depth || (p->c_column != 1 && p->columns > 1)) return 0;
    return p->columns < W && p->rows <= most && p->depth <= most && p->rows * p->columns * p->depth <= most;
}

/* `apart` has the strides of c, a and b from one product to the next. */
static void TYPED(across_batch)(product p, int64_t count, const int64_t apart[3], REAL *workspace) {
    const int64_t room = (2 * TINY_TERMS + W) * W, is_dense = p.rows == 1 || p.c_row == p.columns;
    for (; count > 0; count -= W) {
        const int64_t lanes = least(count, W);
        fetch_stream(p.a.start, W, apart[1] * p.a.size);
        const factor a = TYPED(into_lanes)(workspace + room, p.a, p.rows, p.depth, apart[1], lanes);
        fetch_stream(p.b.start, W, apart[2] * p.b.size);
        const factor b = TYPED(into_lanes)(workspace + 2 * room, p.b, p.columns, p.depth, apart[2], lanes);
        fetch_stream(p.c, W, apart[0] * (int64_t)sizeof(REAL));
        TYPED(vector) *sums = (TYPED(vector) *)workspace;
        for (int64_t i = 0; i < p.rows; i++) {
            for (int64_t j = 0; j < p.columns; j++) {
                const TYPED(vector) *x = (const TYPED(vector) *)a.start + i * a.across, *y = (const TYPED(vector) *)b.start + j * b.across;
                TYPED(vector) sum = {0};
                for (int64_t k = p.depth; k > 0; k--, x += a.deep, y += b.deep) sum = FMA(*x, *y, sum);
                *sums++ = sum;
            }
        }
        for (int64_t i = 0; i < (is_dense ? 1 : p.rows); i++)
            TYPED(copy_lines)((REAL *)p.c + i * p.c_row, apart[0], dense_factor(workspace + i * p.columns * W, 1, W, WIDE),
                              lanes, is_dense ? p.rows * p.columns : p.columns);
        p.c += W * apart[0] * (int64_t)sizeof(REAL);
        p.a.start += W * apart[1] * p.a.size, p.b.start += W * apart[2] * p.b.size;
    }
}
