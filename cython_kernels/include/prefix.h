/* Prefix sums in blocks of 256. Each block is summed in order from +0, the blocks' totals are
 * scanned by the same rule, and each element then adds the scanned total before its block.
 *
 * Included once for each type, with REAL, NAMED and SIZED defined. */
#ifndef PRESK_PREFIX_BLOCK
#define PRESK_PREFIX_BLOCK 256
/* A result of so many bytes is written past the caches. */
#define PRESK_PREFIX_STREAMED (8 << 20)
/* 256 to this power is beyond any length. */
#define PRESK_PREFIX_LEVELS 7
#endif

/* At each level: the sum of its current block so far, its terms, and the scanned total before it. */
typedef struct {
    REAL sum[PRESK_PREFIX_LEVELS], before[PRESK_PREFIX_LEVELS];
    int terms[PRESK_PREFIX_LEVELS];
} NAMED(cumsum, _totals);

/* Takes in one more total, and returns the scan up to it. */
static inline REAL NAMED(cumsum, _take)(NAMED(cumsum, _totals) * t, int level, REAL total) {
    t->sum[level] += total;
    REAL scanned = t->sum[level] + t->before[level];
    if (++t->terms[level] == PRESK_PREFIX_BLOCK && level + 1 < PRESK_PREFIX_LEVELS) {
        t->before[level] = NAMED(cumsum, _take)(t, level + 1, t->sum[level]);
        t->sum[level] = 0, t->terms[level] = 0;
    }
    return scanned;
}

PRESK_INLINE void NAMED(cumsum, _along)(const REAL *__restrict x, int64_t x_step,
                                        REAL *__restrict y, int64_t y_step, int64_t n) {
    enum { BLOCK = PRESK_PREFIX_BLOCK };
    NAMED(cumsum, _totals) totals = {{0}, {0}, {0}};
    REAL before = 0;
    int64_t start = 0;
#ifndef PRESK_CUDA
    /* Each lane sums a block, so that no addition waits for the one before it. */
    typedef REAL reals __attribute__((vector_size(PRESK_VECTOR_BYTES)));
    enum { SIDE = PRESK_VECTOR_BYTES / sizeof(REAL) };
    int streams = y_step == 1 && n * (int64_t)sizeof(REAL) >= PRESK_PREFIX_STREAMED;
    for (; start + SIDE * BLOCK <= n; start += SIDE * BLOCK) {
        reals own[SIDE][BLOCK / SIDE + 1], sums = {0}; /* The rows fall into different cache sets. */
        for (int i = 0; i < BLOCK; i += SIDE) {
            SIZED(vector) v[PRESK_CHUNK];
            PRESK_UNROLLED for (int b = 0; b < SIDE; b++) {
                const REAL *at = x + (start + b * BLOCK + i) * x_step;
                reals terms = {0};
                /* The processor does not foresee reads that jump from block to block. */
                presk_foresee(x, (start + SIDE * (BLOCK + i + b)) * x_step * (int64_t)sizeof(REAL));
                if (x_step == 1) __builtin_memcpy(&terms, at, sizeof terms);
                else for (int j = 0; j < SIDE; j++) terms[j] = at[j * x_step];
                v[b] = (SIZED(vector))terms;
            }
            SIZED(turn)(v, SIDE, 0);
            PRESK_UNROLLED for (int k = 0; k < SIDE; k++) v[k] = (SIZED(vector))(sums += (reals)v[k]);
            SIZED(turn)(v, SIDE, 0);
            PRESK_UNROLLED for (int b = 0; b < SIDE; b++) own[b][i / SIDE] = (reals)v[b];
        }
        for (int b = 0; b < SIDE; b++) {
            for (int i = 0; i < BLOCK; i += SIDE) {
                REAL *at = y + (start + b * BLOCK + i) * y_step;
                reals scanned = own[b][i / SIDE] + before;
                if (streams) SIZED(stream)(at, (SIZED(vector))scanned);
                else if (y_step == 1) __builtin_memcpy(at, &scanned, sizeof scanned);
                else for (int j = 0; j < SIDE; j++) at[j * y_step] = scanned[j];
            }
            before = NAMED(cumsum, _take)(&totals, 0, sums[b]);
        }
    }
    if (streams) presk_end_streams();
#endif
    for (; start < n; start += BLOCK) {
        REAL sum = 0;
        for (int64_t i = start; i < n && i < start + BLOCK; i++) y[i * y_step] = (sum += x[i * x_step]) + before;
        before = NAMED(cumsum, _take)(&totals, 0, sum);
    }
}

static __attribute__((noinline, unused)) void NAMED(cumsum, )(const REAL *x, int64_t x_step, REAL *y,
                                                              int64_t y_step, int64_t n) {
    if (x_step == 1 && y_step == 1) NAMED(cumsum, _along)(x, 1, y, 1, n);
    else NAMED(cumsum, _along)(x, x_step, y, y_step, n);
}
