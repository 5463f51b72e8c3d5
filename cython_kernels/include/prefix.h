/* Prefix sums in blocks of 256. Each block is summed in order from +0, the blocks' totals are
 * scanned by the same rule, and each element then adds the scanned total before its block.
 *
 * Included once for each type, with REAL and NAMED defined. */
#ifndef PRESK_PREFIX_BLOCK
#define PRESK_PREFIX_BLOCK 256
/* Blocks that advance side by side, so that no addition waits for the one before it. */
#define PRESK_PREFIX_SIDE 4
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
    enum { BLOCK = PRESK_PREFIX_BLOCK, SIDE = PRESK_PREFIX_SIDE };
    NAMED(cumsum, _totals) totals = {{0}, {0}, {0}};
    REAL before = 0;
    int64_t start = 0;
    for (; start + SIDE * BLOCK <= n; start += SIDE * BLOCK) {
        REAL sums[SIDE] = {0}, own[SIDE][BLOCK + 16]; /* The rows fall into different cache sets. */
        for (int64_t i = 0; i < BLOCK; i++)
            _Pragma("GCC unroll 8") for (int b = 0; b < SIDE; b++)
                own[b][i] = sums[b] += x[(start + b * BLOCK + i) * x_step];
        for (int b = 0; b < SIDE; b++) {
            for (int64_t i = 0; i < BLOCK; i++) y[(start + b * BLOCK + i) * y_step] = own[b][i] + before;
            before = NAMED(cumsum, _take)(&totals, 0, sums[b]);
        }
    }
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
