/* Moves between memory and the chunks of 16 lanes on which a kernel with a vector axis computes.
 * Only the lanes from `lo` up to `hi` exist. Nothing is read for the others, which become 0.
 *
 * Included once for each size of element, with ELEMENT (an integer so wide) and SIZED defined. */
#ifndef PRESK_CHUNK
#define PRESK_CHUNK 16
#if defined(__AVX512F__)
#define PRESK_VECTOR_BYTES 64
#elif defined(__AVX__)
#define PRESK_VECTOR_BYTES 32
#else
#define PRESK_VECTOR_BYTES 16
#endif
/* How far ahead a run of elements is asked for. */
#define PRESK_BYTES_AHEAD 2048
#define PRESK_UNROLLED _Pragma("GCC unroll 16")
/* A loop over the lanes is to be vectorised as it stands, and not unrolled first. */
#define PRESK_EACH_LANE(j) _Pragma("GCC unroll 1") for (j = 0; j < PRESK_CHUNK; j++)

PRESK_INLINE int presk_lanes_in(int64_t count) { return count < 0 ? 0 : count < PRESK_CHUNK ? (int)count : PRESK_CHUNK; }

/* Keeps the lanes j at which first + j * gap is at least 0. */
PRESK_INLINE void presk_keep(int *lo, int *hi, int64_t first, int64_t gap) {
    int from = first < 0 && gap > 0 ? presk_lanes_in((gap - 1 - first) / gap) : 0;
    int to = gap > 0 ? PRESK_CHUNK : first < 0 ? 0 : gap ? presk_lanes_in(first / -gap + 1) : PRESK_CHUNK;
    *lo = from > *lo ? from : *lo, *hi = to < *hi ? to : *hi;
}

PRESK_INLINE int presk_keeps_all(int64_t first, int64_t gap) { return first + (gap < 0) * (PRESK_CHUNK - 1) * gap >= 0; }

/* Copies those of the first `most` elements that lie from `lo` up to `hi`. */
static __attribute__((noinline, unused)) void presk_copy_some(void *to, const void *from, int lo, int hi, int most, int size) {
    lo = lo < 0 ? 0 : lo, hi = hi > most ? most : hi;
    if (lo < hi) __builtin_memcpy((char *)to + lo * size, (const char *)from + lo * size, (size_t)((hi - lo) * size));
}

/* A compiler keeps a vector in its register from one step of a loop to the next, but not an array
 * whose loops it has only just vectorised. So a sum's lanes wait in a vector between those loops. */
#if defined(__AVX512F__)
#define PRESK_HAND(to, from) __builtin_memcpy(&(to), &(from), sizeof(to))
#else
#define PRESK_HAND(to, from) ((void)&(to), (void)&(from))
#endif

PRESK_INLINE void presk_foresee(const void *p, int64_t bytes) { __builtin_prefetch((const void *)((intptr_t)p + bytes)); }

/* Other workers see streamed stores only after this. */
PRESK_INLINE void presk_end_streams(void) {
#if defined(__x86_64__)
    __asm__ volatile("sfence" ::: "memory");
#endif
}

/* Where the processor can leave out lanes of 4 bytes, a vector of those. */
#if defined(__AVX512F__)
#define PRESK_HAS_MASKS
typedef float presk_masked __attribute__((vector_size(64)));
PRESK_INLINE unsigned short presk_mask_of(int lo, int hi) {
    return (unsigned short)(((1u << presk_lanes_in(hi)) - 1) & ~0u << presk_lanes_in(lo));
}
#define PRESK_LOAD_MASKED(from, mask) __builtin_ia32_loadups512_mask(from, (presk_masked){0}, mask)
#define PRESK_STORE_MASKED(to, x, mask) __builtin_ia32_storeups512_mask(to, x, mask)
#elif defined(__AVX2__)
#define PRESK_HAS_MASKS
typedef float presk_masked __attribute__((vector_size(32)));
typedef int presk_mask __attribute__((vector_size(32)));
PRESK_INLINE presk_mask presk_mask_of(int lo, int hi) {
    presk_mask j = {0, 1, 2, 3, 4, 5, 6, 7};
    return (j >= lo) & (j < hi);
}
#define PRESK_LOAD_MASKED(from, mask) __builtin_ia32_maskloadps256(from, mask)
#define PRESK_STORE_MASKED(to, x, mask) __builtin_ia32_maskstoreps256(to, mask, x)
#endif
#endif

#define SIZE ((int)sizeof(ELEMENT))
#define W (PRESK_VECTOR_BYTES / SIZE < PRESK_CHUNK ? PRESK_VECTOR_BYTES / SIZE : PRESK_CHUNK)
#define VECTOR SIZED(vector)
#define AT(p, offset) ((char *)((intptr_t)(p) + (int64_t)(offset) * SIZE))
#define EACH_PART PRESK_UNROLLED for (int part = 0; part < PRESK_CHUNK; part += W)
#define EACH_OF(count) PRESK_UNROLLED for (int v = 0; v < (count); v++)

typedef ELEMENT VECTOR __attribute__((vector_size(W * SIZE)));

PRESK_INLINE VECTOR SIZED(counting)(void) {
    static const ELEMENT numbers[PRESK_CHUNK] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    VECTOR x;
    __builtin_memcpy(&x, numbers, sizeof x);
    return x;
}

/* The lanes of a and then b, at positions that are known when compiling. */
PRESK_INLINE VECTOR SIZED(shuffle)(VECTOR a, VECTOR b, VECTOR at) {
#ifdef __clang__
    VECTOR x = a;
    EACH_OF(W) x[v] = at[v] < W ? a[at[v] % W] : b[at[v] % W];
    return x;
#else
    return __builtin_shuffle(a, b, at);
#endif
}

/* Here the bounds may lie outside the vector. */
PRESK_INLINE VECTOR SIZED(load)(const void *from, int lo, int hi) {
    VECTOR x = {0};
    int is_whole = lo <= 0 && hi >= W;
#ifdef PRESK_HAS_MASKS
    if (SIZE >= 4 && !(__builtin_constant_p(is_whole) && is_whole)) {
        presk_foresee(from, PRESK_BYTES_AHEAD); /* Not every processor learns from masked loads. */
        presk_masked words = PRESK_LOAD_MASKED(from, presk_mask_of(lo * (SIZE / 4), hi * (SIZE / 4)));
        __builtin_memcpy(&x, &words, sizeof x);
        return x;
    }
#endif
    if (is_whole) __builtin_memcpy(&x, from, sizeof x);
    else if (lo < W && hi > 0) {
        ELEMENT some[W] = {0};
        presk_copy_some(some, from, lo, hi, W, SIZE);
        __builtin_memcpy(&x, some, sizeof x);
    }
    return x;
}

PRESK_INLINE void SIZED(store)(void *to, VECTOR x, int lo, int hi) {
    int is_whole = lo <= 0 && hi >= W;
#ifdef PRESK_HAS_MASKS
    if (SIZE >= 4 && !(__builtin_constant_p(is_whole) && is_whole)) {
        presk_masked words = {0};
        presk_foresee(to, PRESK_BYTES_AHEAD);
        __builtin_memcpy(&words, &x, sizeof x);
        PRESK_STORE_MASKED(to, words, presk_mask_of(lo * (SIZE / 4), hi * (SIZE / 4)));
        return;
    }
#endif
    if (is_whole) __builtin_memcpy(to, &x, sizeof x);
    else if (lo < W && hi > 0) {
        ELEMENT some[W];
        __builtin_memcpy(some, &x, sizeof x);
        presk_copy_some(to, some, lo, hi, W, SIZE);
    }
}

/* Past the caches, so that the line is not read first. */
PRESK_INLINE void SIZED(stream)(void *to, VECTOR x) {
#if defined(__x86_64__)
    if ((uintptr_t)to % sizeof x == 0) {
#if defined(__AVX__)
        __asm__("vmovntps %1, %0" : "=m"(*(VECTOR *)to) : "v"(x));
#else
        __asm__("movntps %1, %0" : "=m"(*(VECTOR *)to) : "x"(x));
#endif
        return;
    }
#endif
    __builtin_memcpy(to, &x, sizeof x);
}

/* So many vectors, as one run of n elements, have their halves interleaved. That takes position i
 * to 2i mod (n - 1), so log W of these turn W rows of `count` elements into `count` rows of W. */
PRESK_INLINE void SIZED(zip)(VECTOR *x, int count) {
    VECTOR j = SIZED(counting)(), y[PRESK_CHUNK];
    EACH_OF(count) {
        ELEMENT first = v % 2 * W / 2, second = W + (count + v) % 2 * W / 2;
        y[v] = SIZED(shuffle)(x[v / 2], x[(count + v) / 2], (j >> 1) + first + (j & 1) * (ELEMENT)(second - first));
    }
    EACH_OF(count) x[v] = y[v];
}

/* The inverse: the even elements, and then the odd ones. */
PRESK_INLINE void SIZED(unzip)(VECTOR *x, int count) {
    VECTOR j = SIZED(counting)(), y[PRESK_CHUNK];
    EACH_OF(count) {
        ELEMENT first = 2 * v / count, second = (2 * v + 1) / count;
        VECTOR at = j + j + first + j / (ELEMENT)(W / 2) * (ELEMENT)(second - first);
        y[v] = SIZED(shuffle)(x[2 * v % count], x[(2 * v + 1) % count], at);
    }
    EACH_OF(count) x[v] = y[v];
}

/* From W rows of `count` elements to `count` rows of W, or `back`. */
PRESK_INLINE void SIZED(turn)(VECTOR *x, int count, int back) {
    int is_power = !(count & (count - 1)), rounds = __builtin_ctz((unsigned)(is_power ? count : W));
    EACH_OF(rounds) {
        if (is_power == back) SIZED(zip)(x, count);
        else SIZED(unzip)(x, count);
    }
}

/* chunks[c][j] = from[j * gap + c] for each c below `width`, which is at most the gap. */
PRESK_INLINE void SIZED(take_rows)(void *chunks, const void *from, int gap, int width, int lo, int hi) {
    EACH_PART {
        VECTOR x[PRESK_CHUNK];
        const char *rows = AT(from, part * gap);
        if (hi - lo == PRESK_CHUNK)
            EACH_OF(gap) x[v] = SIZED(load)(AT(rows, v * W), 0, (PRESK_CHUNK - 1 - part) * gap + width - v * W);
        else
            EACH_OF(gap) x[v] = SIZED(load)(AT(rows, v * W), (lo - part) * gap - v * W, (hi - 1 - part) * gap + width - v * W);
        SIZED(turn)(x, gap, 0);
        EACH_OF(width) __builtin_memcpy((ELEMENT *)chunks + v * PRESK_CHUNK + part, &x[v], sizeof *x);
    }
}

/* The other way, for whole rows. Here the bounds count elements. */
PRESK_INLINE void SIZED(put_rows)(void *to, const void *chunks, int gap, int lo, int hi, int streams) {
    EACH_PART {
        VECTOR x[PRESK_CHUNK];
        char *rows = AT(to, part * gap);
        EACH_OF(gap) __builtin_memcpy(&x[v], (const ELEMENT *)chunks + v * PRESK_CHUNK + part, sizeof *x);
        SIZED(turn)(x, gap, 1);
        if (hi - lo < PRESK_CHUNK * gap)
            EACH_OF(gap) SIZED(store)(AT(rows, v * W), x[v], lo - part * gap - v * W, hi - part * gap - v * W);
        else if (streams) EACH_OF(gap) SIZED(stream)(AT(rows, v * W), x[v]);
        else EACH_OF(gap) __builtin_memcpy(AT(rows, v * W), &x[v], sizeof *x);
    }
}

/* chunk[j] = from[-j] */
PRESK_INLINE void SIZED(take_reversed)(void *chunk, const void *from, int lo, int hi) {
    EACH_PART {
        const char *last = AT(from, 1 - part - W);
        VECTOR x = hi - lo == PRESK_CHUNK ? SIZED(load)(last, 0, W) : SIZED(load)(last, part + W - hi, part + W - lo);
        x = SIZED(shuffle)(x, x, (ELEMENT)(W - 1) - SIZED(counting)());
        __builtin_memcpy((ELEMENT *)chunk + part, &x, sizeof x);
    }
}

/* chunk[j] = from[j * gap], for any gap. */
PRESK_INLINE void SIZED(take_apart)(void *chunk, const void *from, int64_t gap, int lo, int hi) {
    __builtin_memset(chunk, 0, PRESK_CHUNK * SIZE);
    _Pragma("GCC unroll 1") for (int j = lo; j < hi; j++) __builtin_memcpy((ELEMENT *)chunk + j, AT(from, j * gap), SIZE);
}

/* chunk[j] = from[j * gap + rows[j] * stride] */
PRESK_INLINE void SIZED(take_picked)(void *chunk, const void *from, int64_t gap, const int64_t *rows, int64_t stride,
                                     int lo, int hi) {
    ELEMENT *to = chunk;
    if (hi - lo == PRESK_CHUNK) {
        EACH_OF(PRESK_CHUNK) __builtin_memcpy(to + v, AT(from, v * gap + rows[v] * stride), SIZE);
        return;
    }
    __builtin_memset(chunk, 0, PRESK_CHUNK * SIZE);
    _Pragma("GCC unroll 1") for (int j = lo; j < hi; j++) __builtin_memcpy(to + j, AT(from, j * gap + rows[j] * stride), SIZE);
}

PRESK_INLINE void SIZED(put_apart)(void *to, const void *chunk, int64_t gap, int lo, int hi) {
    _Pragma("GCC unroll 1") for (int j = lo; j < hi; j++) __builtin_memcpy(AT(to, j * gap), (const ELEMENT *)chunk + j, SIZE);
}

/* to[c * to_gap + r] = from[r * from_gap + c], for at most 16 rows and columns. Where `to` is a
 * kernel's own `chunks`, each column gets all its 16 lanes. */
static __attribute__((noinline, unused)) void SIZED(transpose)(void *to, int64_t to_gap, const void *from, int64_t from_gap,
                                                              int rows, int columns, int chunks) {
    int filled = chunks ? PRESK_CHUNK : rows;
    for (int r = 0; r < filled; r += W) {
        for (int c = 0; c < columns; c += W) {
            VECTOR x[PRESK_CHUNK];
            if (r + W <= rows && c + W <= columns) EACH_OF(W) x[v] = SIZED(load)(AT(from, (r + v) * from_gap + c), 0, W);
            else EACH_OF(W) x[v] = r + v < rows ? SIZED(load)(AT(from, (r + v) * from_gap + c), 0, columns - c) : (VECTOR){0};
            SIZED(turn)(x, W, 0);
            EACH_OF(W) if (c + v < columns) SIZED(store)(AT(to, (c + v) * to_gap + r), x[v], 0, filled - r);
        }
    }
}

#undef EACH_OF
#undef EACH_PART
#undef AT
#undef VECTOR
#undef W
#undef SIZE
#undef SIZED
#undef ELEMENT
