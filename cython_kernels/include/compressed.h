/* Compressed weights, as presk/data/compressed writes them and a file holds them.
 *
 * A leaf is a presk_compressed, a presk_matrix for each matrix, and then their data. That is the
 * gains in f16, if there are any, and panels of 32 columns. A panel is a sequence of groups along k,
 * each with its columns' 32 scales in f16 and then its chunks of 32 k. A chunk is `bits` rows of 128
 * bytes. Byte 4 j + i of its rows, from the first row up, holds eight codes of column j: those of
 * k = i, 4 + i, ... 28 + i. So a shift and a table give the four bytes that a dot instruction takes. */
#ifndef PRESK_COMPRESSED_H
#define PRESK_COMPRESSED_H

#include "call.h"
#include "weights.h"

enum { PRESK_COMPRESSED = -1 }; /* The `dtype` of its presk_weights. */
enum { PRESK_CHUNK = 32, PRESK_CHUNK_ROW = 4 * PRESK_PANEL, PRESK_SCALES_BYTES = 2 * PRESK_PANEL };
enum { PRESK_LONGEST_RUN = 256, PRESK_LARGEST_GROUP = 1024, PRESK_TABLE_BITS = 6 };

/* Of `weights`, only the type, `columns`, `depth` and `transposed` count. `contracted` has a bit for
 * each such axis of the leaf, and its first `stacks` axes tell the matrices apart. */
typedef struct {
    presk_weights weights;
    uint64_t count, stacks, contracted, unused[5];
} presk_compressed;

/* Its data is `start` bytes into the leaf. Up to PRESK_TABLE_BITS, `levels` has each code's integer,
 * repeated to fill it. `norm` makes the sums and differences over a `rotation` orthonormal. */
typedef struct {
    int32_t bits, group, rotation, has_gains, grid;
    float norm;
    int64_t start, unused[4];
    int8_t levels[1 << PRESK_TABLE_BITS];
} presk_matrix;

static inline int64_t presk_padded(int64_t length) { return (length + PRESK_CHUNK - 1) / PRESK_CHUNK * PRESK_CHUNK; }

/* Those of a panel before the group, or the chunk, that starts at k. */
static inline int64_t presk_bytes_before(const presk_matrix *m, int64_t k) {
    return (k + m->group - 1) / m->group * PRESK_SCALES_BYTES + k / PRESK_CHUNK * m->bits * PRESK_CHUNK_ROW;
}

/* One weight of a leaf, and the parts of its matrix. */
typedef struct {
    const presk_matrix *m;
    const uint16_t *gains;
    const uint8_t *panels;
    int64_t panel_bytes, column, k;
} presk_spot;

static inline presk_spot presk_spot_in(const presk_weights *w, int64_t matrix, int64_t column, int64_t k) {
    const presk_matrix *m = (const presk_matrix *)((const presk_compressed *)w + 1) + matrix;
    const uint8_t *data = (const uint8_t *)w + m->start;
    const int64_t depth = presk_padded(w->depth);
    return (presk_spot){m, m->has_gains ? (const uint16_t *)data : 0, data + (m->has_gains ? 2 * depth : 0),
                        presk_bytes_before(m, depth), column, k};
}

/* By its number in a dense leaf whose depth lies wholly before its columns, or wholly after. */
static inline presk_spot presk_spot_of(const presk_weights *w, int64_t element) {
    const int64_t matrix = element / (w->columns * w->depth), rest = element % (w->columns * w->depth);
    if (w->transposed) return presk_spot_in(w, matrix, rest / w->depth, rest % w->depth);
    return presk_spot_in(w, matrix, rest % w->columns, rest / w->columns);
}

/* The scales of the group that has k, in a panel. */
static inline const uint16_t *presk_scales_at(const presk_matrix *m, const uint8_t *panel, int64_t k) {
    return (const uint16_t *)(panel + presk_bytes_before(m, k - k % m->group));
}

static inline const uint8_t *presk_chunk_at(const presk_matrix *m, const uint8_t *panel, int64_t k) {
    return panel + presk_bytes_before(m, k) + (k % m->group ? 0 : PRESK_SCALES_BYTES);
}

/* How many neighbours along k are expanded together. */
static inline int64_t presk_run_of(const presk_matrix *m) { return m->rotation > PRESK_CHUNK ? m->rotation : PRESK_CHUNK; }

/* The weights of the run that has this spot. All other code must give these bits. */
static __attribute__((noinline, unused)) void presk_expand_run(presk_spot at, float *values) {
    const presk_matrix *m = at.m;
    const uint8_t *panel = at.panels + at.column / PRESK_PANEL * at.panel_bytes;
    const int64_t run = presk_run_of(m), first = at.k - at.k % run, column = at.column % PRESK_PANEL;
    for (int64_t k = 0; k < run; k += PRESK_CHUNK) {
        const float scale = presk_float_from_f16(presk_scales_at(m, panel, first + k)[column]) * m->norm;
        const uint8_t *bytes = presk_chunk_at(m, panel, first + k) + 4 * column;
        for (int i = 0; i < 4; i++) {
            uint64_t codes = 0;
            for (int row = 0; row < m->bits; row++) codes |= (uint64_t)bytes[row * PRESK_CHUNK_ROW + i] << 8 * row;
            for (int quad = 0; quad < PRESK_CHUNK / 4; quad++, codes >>= m->bits) {
                const int code = (int)(codes & ((1u << m->bits) - 1));
                const int level = m->bits > PRESK_TABLE_BITS ? code - (1 << (m->bits - 1)) : m->levels[code];
                values[k + 4 * quad + i] = scale * (float)level;
            }
        }
    }
    for (int64_t apart = 1; apart < m->rotation; apart *= 2) {
        for (int64_t start = 0; start < run; start += 2 * apart) {
            for (int64_t k = start; k < start + apart; k++) {
                const float a = values[k], b = values[k + apart];
                values[k] = a + b, values[k + apart] = a - b;
            }
        }
    }
    for (int64_t k = 0; at.gains && k < run; k++) values[k] *= presk_float_from_f16(at.gains[first + k]);
}

/* The run that a kernel looked into last: `count` elements of the dense leaf, from `first` on. */
typedef struct {
    int64_t first, count;
    float values[PRESK_LONGEST_RUN];
} presk_kept_run;

/* An element of a leaf whose depth comes last. */
static inline float presk_compressed_at(presk_kept_run *kept, const void *leaf, int64_t element) {
    if ((uint64_t)(element - kept->first) >= (uint64_t)kept->count) {
        const presk_weights *w = (const presk_weights *)leaf;
        const presk_spot at = presk_spot_of(w, element);
        const int64_t run = presk_run_of(at.m), left = w->depth - (at.k - at.k % run);
        presk_expand_run(at, kept->values);
        kept->first = element - at.k % run, kept->count = left < run ? left : run;
    }
    return kept->values[element - kept->first];
}

/* What compressed_products.h makes for one instruction set. */
typedef struct {
    /* The product of int8 activations. Its operands and axes are those of a resting product. */
    presk_routine dots;
    /* `depth` rows of `width` columns, from this element on, as rows `stride` apart. The element and
     * the width are whole vectors into a panel, and columns beyond the last panel become zeros. */
    void (*expand)(const presk_weights *w, int64_t element, int64_t width, int64_t depth, float *to, int64_t stride);
} presk_compressed_routines;

/* The best that this machine has, with vectors of at most so many bytes. */
const presk_compressed_routines *presk_compressed_routines_for(int vector_bytes);

#endif
