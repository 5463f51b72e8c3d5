/* Prefix sums in blocks of 256. Each block is summed in order from +0, the blocks' totals are
 * scanned by the same rule, and each element then adds the scanned total before its block.
 *
 * Included once for each type, with REAL and NAMED defined. */
#ifndef PRESK_PREFIX_BLOCK
#define PRESK_PREFIX_BLOCK 256
/* Blocks that advance side by side, so that no addition waits for the one before it. */
#define PRESK_PREFIX_SIDE 8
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

#ifndef PRESK_CUDA
#define FOUR NAMED(cumsum, _four)
typedef REAL FOUR __attribute__((vector_size(4 * sizeof(REAL)), aligned(sizeof(REAL))));

PRESK_INLINE void NAMED(cumsum, _transpose)(FOUR *v) {
    FOUR a = {v[0][0], v[1][0], v[0][1], v[1][1]}, b = {v[0][2], v[1][2], v[0][3], v[1][3]};
    FOUR c = {v[2][0], v[3][0], v[2][1], v[3][1]}, d = {v[2][2], v[3][2], v[2][3], v[3][3]};
    v[0] = (FOUR){a[0], a[1], c[0], c[1]}, v[1] = (FOUR){a[2], a[3], c[2], c[3]};
    v[2] = (FOUR){b[0], b[1], d[0], d[1]}, v[3] = (FOUR){b[2], b[3], d[2], d[3]};
}
#endif

PRESK_INLINE void NAMED(cumsum, _along)(const REAL *__restrict x, int64_t x_step,
                                        REAL *__restrict y, int64_t y_step, int64_t n) {
    enum { BLOCK = PRESK_PREFIX_BLOCK, SIDE = PRESK_PREFIX_SIDE };
    NAMED(cumsum, _totals) totals = {{0}, {0}, {0}};
    REAL before = 0;
    int64_t start = 0;
#ifndef PRESK_CUDA
    for (; start + SIDE * BLOCK <= n; start += SIDE * BLOCK) {
        REAL own[SIDE][BLOCK + 16]; /* The rows fall into different cache sets. */
        FOUR sums[SIDE / 4] = {{0}}, v[4];
        for (int64_t i = 0; i < BLOCK; i += 4) {
            _Pragma("GCC unroll 4") for (int four = 0; four < SIDE / 4; four++) {
                /* The processor does not foresee reads that jump from block to block. */
                int64_t ahead = (start + (SIDE * BLOCK + i * SIDE + four * 16)) * x_step;
                __builtin_prefetch((const void *)((intptr_t)x + ahead * (int64_t)sizeof(REAL)));
                _Pragma("GCC unroll 4") for (int b = 0; b < 4; b++) {
                    const REAL *at = x + (start + (4 * four + b) * BLOCK + i) * x_step;
                    v[b] = (FOUR){at[0], at[x_step], at[2 * x_step], at[3 * x_step]};
                }
                NAMED(cumsum, _transpose)(v);
                _Pragma("GCC unroll 4") for (int k = 0; k < 4; k++) v[k] = sums[four] += v[k];
                NAMED(cumsum, _transpose)(v);
                _Pragma("GCC unroll 4") for (int b = 0; b < 4; b++)
                    __builtin_memcpy(&own[4 * four + b][i], &v[b], sizeof(FOUR));
            }
        }
        for (int b = 0; b < SIDE; b++) {
            for (int64_t i = 0; i < BLOCK; i++) y[(start + b * BLOCK + i) * y_step] = own[b][i] + before;
            before = NAMED(cumsum, _take)(&totals, 0, own[b][BLOCK - 1]);
        }
    }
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

#undef FOUR
