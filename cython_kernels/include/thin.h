/* Products with few rows, which read each element of b once, where it lies. Some vectors of b stay
 * in registers while all the rows pass, and the sums wait in memory. Included by product.h. */

/* A sweep holds so many steps of k, of two vectors each. */
#define SWEPT_STEPS (REGISTERS / 4)

PRESK_INLINE void TYPED(add_to_rows)(int rows, int vectors, int most, int64_t steps, const raw *held, const REAL *a,
                                     int64_t a_row, TYPED(vector) * sums) {
    TYPED(vector) own[REGISTERS / 4];
    EACH(i, rows * vectors) own[i] = sums[i];
    EACH(k, most) if (k < steps) EACH(i, rows) EACH(v, vectors)
        own[i * vectors + v] = FMA(TYPED(spread)(a[i * a_row + k]), (TYPED(vector))held[k * vectors + v], own[i * vectors + v]);
    EACH(i, rows * vectors) sums[i] = own[i];
}

/* Adds the terms of so many `steps`, at `most` a constant, to the so many `vectors` of each row. */
PRESK_INLINE void TYPED(add_held)(int64_t rows, int vectors, int most, int64_t steps, const raw *held, const REAL *a,
                                  int64_t a_row, TYPED(vector) * sums) {
    const int group = REGISTERS / 4 / vectors;
    _Pragma("GCC unroll 1") for (; rows >= group; rows -= group, a += group * a_row, sums += group * vectors)
        TYPED(add_to_rows)(group, vectors, most, steps, held, a, a_row, sums);
    _Pragma("GCC unroll 1") for (; rows > 0; rows--, a += a_row, sums += vectors)
        TYPED(add_to_rows)(1, vectors, most, steps, held, a, a_row, sums);
}

/* The sums of at most a vector's columns from j on, whose rows lie so many vectors `apart`. */
PRESK_INLINE void TYPED(begin_sums)(const product *p, int64_t rows, int64_t j, TYPED(vector) * sums, int apart) {
    const REAL *c = (const REAL *)p->c + j * p->c_column;
    for (int64_t i = 0; i < rows; i++) sums[i * apart] = (TYPED(vector)){0};
    if (p->resumes && j < p->columns)
        TYPED(copy_lines)((REAL *)sums, apart * W, dense_factor(c, p->c_row, p->c_column, WIDE), rows, least(W, p->columns - j));
}

PRESK_INLINE void TYPED(end_sums)(const product *p, int64_t rows, int64_t j, const TYPED(vector) * sums, int apart) {
    const int64_t count = least(W, p->columns - j);
    REAL *c = (REAL *)p->c + j * p->c_column;
    for (int64_t i = 0; count > 0 && i < rows; i++, c += p->c_row, sums += apart) {
        if (p->c_column == 1) store_part(c, part_of(count * (int64_t)sizeof(REAL)), (raw)*sums);
        else for (int64_t x = 0; x < count; x++) c[x * p->c_column] = ((const REAL *)sums)[x];
    }
}

/* So many units of two vectors, from each of b's rows. They are fetched ahead if `fetches`: a single
 * row does better to leave long runs to the processor. */
PRESK_INLINE void TYPED(sweep_of)(int64_t rows, int fetches, const product *p, const REAL *b, int64_t b_deep,
                                  int64_t units, TYPED(vector) * sums) {
    const REAL *a = (const REAL *)p->a.start;
    const int64_t lead = SWEPT_AHEAD / (SWEPT_STEPS * 2 * VECTOR_BYTES), a_row = p->a.across;
    const REAL *ahead = b + lead / units * SWEPT_STEPS * b_deep + lead % units * 2 * W;
    int64_t left = p->depth, before_turn = units - lead % units;
    raw held[2 * SWEPT_STEPS];
    for (; left >= SWEPT_STEPS; left -= SWEPT_STEPS, a += SWEPT_STEPS, b += SWEPT_STEPS * b_deep) {
        for (int64_t unit = 0; unit < units; unit++) {
            EACH(k, SWEPT_STEPS) EACH(v, 2) {
                held[2 * k + v] = TYPED(run_of)(WIDE, (const char *)(b + k * b_deep + (2 * unit + v) * W), W);
                if (fetches && v * VECTOR_BYTES % LINE == 0) __builtin_prefetch(ahead + k * b_deep + v * W);
            }
            ahead += 2 * W;
            if (!--before_turn) ahead += SWEPT_STEPS * b_deep - units * 2 * W, before_turn = units;
            TYPED(add_held)(rows, 2, SWEPT_STEPS, SWEPT_STEPS, held, a, a_row, sums + 2 * unit * rows);
        }
    }
    for (; left > 0; left--, a++, b += b_deep) {
        for (int64_t unit = 0; unit < units; unit++) {
            EACH(v, 2) held[v] = TYPED(run_of)(WIDE, (const char *)(b + (2 * unit + v) * W), W);
            TYPED(add_held)(rows, 2, 1, 1, held, a, a_row, sums + 2 * unit * rows);
        }
    }
}

/* A b whose columns lie side by side, or in the panels of weights at rest. Returns the columns done. */
static int64_t TYPED(sweep)(const product *p, TYPED(vector) * sums) {
    const presk_weights *w = p->b.weights;
    const int64_t rows = p->rows, end = w ? p->columns : p->columns / (2 * W) * 2 * W;
    const int64_t widest = w ? PRESK_PANEL : part_length(end, parts_of(end * rows * (int64_t)sizeof(REAL), SWEPT_SUMS), 2 * W);
    const REAL *b = (const REAL *)p->b.start;
    if (w) {
        presk_place at = presk_weight_place(w, (intptr_t)p->b.start);
        b = (const REAL *)at.words + at.k * PRESK_PANEL;
    }
    for (int64_t j = 0; j < end; j += widest, b += w ? w->panel_words : widest) {
        const int64_t units = parts_of(least(widest, end - j), 2 * W);
        for (int64_t v = 0; v < 2 * units; v++) TYPED(begin_sums)(p, rows, j + v * W, sums + v / 2 * 2 * rows + v % 2, 2);
        if (rows == 1 && !w) TYPED(sweep_of)(1, 0, p, b, p->b.deep, units, sums);
        else TYPED(sweep_of)(rows, 1, p, b, w ? PRESK_PANEL : p->b.deep, units, sums);
        for (int64_t v = 0; v < 2 * units; v++) TYPED(end_sums)(p, rows, j + v * W, sums + v / 2 * 2 * rows + v % 2, 2);
    }
    return end;
}

/* At most a vector's columns. Line i is fetched `ahead + i * skew` bytes further on. */
PRESK_INLINE void TYPED(dots_down)(int64_t rows, const product *p, int64_t ahead, int64_t skew, TYPED(vector) * sums) {
    const REAL *a = (const REAL *)p->a.start;
    const char *b = p->b.start;
    const int64_t depth = p->depth, apart = p->b.across * (int64_t)sizeof(REAL), a_row = p->a.across;
    int64_t k = 0;
    raw square[W];
    TYPED(begin_sums)(p, rows, 0, sums, 1);
    fetch_stream(b, W, apart);
    for (; p->columns == W && k + W <= depth; k += W, b += VECTOR_BYTES) {
        if (apart > SHORT_STEP) EACH(i, W) __builtin_prefetch(b + i * (apart + skew) + ahead);
        TYPED(turned_runs)(WIDE, square, b, apart, W, W);
        TYPED(add_held)(rows, 1, W, W, square, a + k, a_row, sums);
    }
    for (; k < depth; k += W, b += VECTOR_BYTES) {
        TYPED(turned_runs)(WIDE, square, b, apart, p->columns, least(W, depth - k));
        TYPED(add_held)(rows, 1, W, depth - k, square, a + k, a_row, sums);
    }
    TYPED(end_sums)(p, rows, 0, sums, 1);
}

/* Where one line goes on in the next, each lane takes a `run` of neighbours, so that memory is read
 * in a few long streams. An odd run and the skew spread those over the sets of the cache. */
PRESK_INLINE void TYPED(dots_of)(int64_t rows, const product *p, TYPED(vector) * sums) {
    const int64_t size = sizeof(REAL), bytes = p->depth * size, is_long = bytes > 4 * AHEAD;
    const int streams = p->columns >= 2 * W && bytes > SHORT_STEP && (is_long || p->b.across == p->depth);
    const int64_t run = streams ? (p->columns / W - 1) | 1 : 0;
    for (int64_t j = 0; j < p->columns; j = j + 1 == run ? run * W : j + (j < run ? 1 : W)) {
        const int is_along = j < run || is_long;
        product own = *p;
        own.b = moved(p->b, j, 0), own.c += j * p->c_column * size, own.columns = least(W, p->columns - j);
        if (j < run) own.b.across *= run, own.c_column *= run;
        /* Other lines are fetched some squares ahead. */
        TYPED(dots_down)(rows, &own, is_along ? AHEAD : 2 * W * p->b.across * size, is_along ? LINE : 0, sums);
    }
}

/* A b that lies along k: its squares are transposed on their way to the sums. */
static int64_t TYPED(dots)(const product *p, TYPED(vector) * sums) {
    if (p->rows == 1) TYPED(dots_of)(1, p, sums);
    else TYPED(dots_of)(p->rows, p, sums);
    return p->columns;
}

/* Returns the columns done, which may be none. */
static int64_t TYPED(thin)(product p, REAL *workspace) {
    /* The copy's rows do not compete for one set of the first cache. */
    const int64_t step = (parts_of(p.depth, W) | 1) * W;
    const int sweeps = p.b.weights ? p.b.weights->dtype == WIDE : p.b.dtype == WIDE && p.b.across == 1 && p.columns >= 2 * W;
    const int is_plain = p.a.dtype == WIDE && p.a.deep == 1 && (p.rows == 1 || p.a.across * p.a.size % 2048);
    if (p.packed || (sweeps ? p.rows > THIN_ROWS : p.rows > DOTTED_ROWS || p.b.dtype != WIDE || p.b.deep != 1)) return 0;
    if (!is_plain) {
        if (p.rows * step * (int64_t)sizeof(REAL) > PRESK_WORKSPACE - SWEPT_SUMS - 2 * THIN_ROWS * VECTOR_BYTES) return 0;
        TYPED(copy_lines)(workspace, step, p.a, p.rows, p.depth);
        p.a = dense_factor(workspace, step, 1, WIDE), workspace += p.rows * step;
    }
    return (sweeps ? TYPED(sweep) : TYPED(dots))(&p, (TYPED(vector) *)workspace);
}

#undef SWEPT_STEPS
