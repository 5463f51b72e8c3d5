/* Reading compressed weights for one instruction set, as the table PRESK_COMPRESSED_ROUTINES. */
#include <string.h>
#if defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "compressed.h"
#include "pool.h"

#include "compressed_lanes.h"

/* How far ahead of its reading a panel is fetched, in bytes. */
enum { PANEL_AHEAD = 8192 };

/* Calls f(bits, ...) with a constant. */
#define FOR_BITS(bits, f, ...)                                                                    \
    switch (bits) {                                                                               \
    case 2: f(2, __VA_ARGS__); break;                                                             \
    case 3: f(3, __VA_ARGS__); break;                                                             \
    case 4: f(4, __VA_ARGS__); break;                                                             \
    case 5: f(5, __VA_ARGS__); break;                                                             \
    case 6: f(6, __VA_ARGS__); break;                                                             \
    case 7: f(7, __VA_ARGS__); break;                                                             \
    default: f(8, __VA_ARGS__);                                                                   \
    }

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int32_t bias_of(int bits) { return bits == 7 ? 64 : 128; }

/* The integers of four neighbouring k in each lane's column. `chunk` is at the first lane's bytes. */
PRESK_INLINE word_lanes quad_at(int bits, int is_biased, const level_table *table, const uint8_t *chunk, int quad) {
    const int row = quad * bits / 8, shift = quad * bits % 8;
    word_lanes codes = lanes_at(chunk + row * PRESK_CHUNK_ROW) >> shift;
    if (shift + bits > 8) {
        const word_lanes rest = lanes_at(chunk + (row + 1) * PRESK_CHUNK_ROW) << (8 - shift);
        codes = ((codes ^ rest) & EVERY_BYTE(0xFF >> shift)) ^ rest;
    }
    if (bits <= PRESK_TABLE_BITS) return looked_up(bits, table, codes);
    if (bits == 8) return is_biased ? codes : codes ^ EVERY_BYTE(0x80);
    return (word_lanes)((byte_lanes)(codes & EVERY_BYTE(0x7F)) - (int8_t)(is_biased ? 0 : 64));
}

/* Sylvester's Hadamard matrix on 2, 4 or 8 vectors, neighbours first. */
PRESK_INLINE void mix_few(int stages, real_lanes *x) {
    UNROLLED(stage, stages) UNROLLED(i, 1 << stages) {
        if (i >> stage & 1) continue;
        const real_lanes a = x[i], b = x[i + (1 << stage)];
        x[i] = a + b, x[i + (1 << stage)] = a - b;
    }
}

/* Where a pass puts vector k: times `gains[k]`, at `k * stride` reals from `to`. */
typedef struct {
    const float *gains;
    float *to;
    int64_t stride;
} destination;

/* So many stages between vectors that lie `apart` and then twice as far, in place unless `out`. */
PRESK_INLINE void mix_stages(int stages, real_lanes *x, int64_t count, int64_t apart, const destination *out) {
    const destination own = out ? *out : (destination){0};
    for (int64_t start = 0; start < count; start += apart << stages) {
        for (int64_t k = start; k < start + apart; k++) {
            real_lanes few[8];
            UNROLLED(i, 1 << stages) few[i] = x[k + i * apart];
            mix_few(stages, few);
            UNROLLED(i, 1 << stages) {
                if (out) *(real_lanes *)(own.to + (k + i * apart) * own.stride) = few[i] * own.gains[k + i * apart];
                else x[k + i * apart] = few[i];
            }
        }
    }
}

PRESK_INLINE void mix_last(real_lanes *x, int64_t count, int64_t apart, int64_t run, const destination *out) {
    if (run == 8 * apart && run <= PRESK_LONGEST_RUN) mix_stages(3, x, count, apart, out);
    else if (run == 4 * apart) mix_stages(2, x, count, apart, out);
    else if (run == 2 * apart) mix_stages(1, x, count, apart, out);
    else if (out) mix_stages(0, x, count, 1, out);
}

/* The rest of the Hadamard matrix on each `run` of the vectors: at most six stages from `apart` on. */
PRESK_INLINE void mix_vectors(real_lanes *x, int64_t count, int64_t apart, int64_t run, const destination *out) {
    if (run > 8 * apart) mix_stages(3, x, count, apart, NULL), mix_last(x, count, 8 * apart, run, out);
    else mix_last(x, count, apart, run, out);
}

/* A chunk's integers times their scales. If it `mixes`, each 8 have had their three stages. */
PRESK_INLINE void scale_chunk(int bits, int mixes, const level_table *table, const uint8_t *chunk, real_lanes scales, real_lanes *to) {
    UNROLLED(line, 2 * bits) __builtin_prefetch(chunk + PANEL_AHEAD + 64 * line);
    EACH_QUAD(pair) {
        if (pair >= PRESK_CHUNK / 8) break;
        real_lanes eight[8];
        UNROLLED(half, 2) {
            const word_lanes four = quad_at(bits, 0, table, chunk, 2 * pair + half);
            UNROLLED(i, 4) eight[4 * half + i] = scales * __builtin_convertvector((int_lanes)(four << (24 - 8 * i)) >> 24, real_lanes);
        }
        if (mixes) mix_few(3, eight);
        UNROLLED(i, 8) to[8 * pair + i] = eight[i];
    }
}

/* presk_expand_run, on a vector of columns at a time. */
static void expand_columns(const presk_weights *w, int64_t element, int64_t width, int64_t depth, float *to, int64_t stride) {
    const presk_spot at = presk_spot_of(w, element);
    const presk_matrix *m = at.m;
    const level_table table = table_of(m->levels, 0);
    const int64_t run = presk_run_of(m), end = at.k + depth;
    const int mixes = m->rotation >= 8;
    _Alignas(64) real_lanes values[PRESK_LONGEST_RUN];
    _Alignas(64) float gains[PRESK_LONGEST_RUN];
    for (int64_t first = at.k - at.k % run; first < end; first += run) {
        int64_t scales_at[PRESK_LONGEST_RUN / PRESK_CHUNK], chunks_at[PRESK_LONGEST_RUN / PRESK_CHUNK];
        for (int64_t k = 0; k < run; k += PRESK_CHUNK) {
            scales_at[k / PRESK_CHUNK] = (const uint8_t *)presk_scales_at(m, at.panels, first + k) - at.panels;
            chunks_at[k / PRESK_CHUNK] = presk_chunk_at(m, at.panels, first + k) - at.panels;
        }
        for (int64_t k = 0; k < run; k += LANES)
            *(real_lanes *)(gains + k) = at.gains ? halves_at(at.gains + first + k) : 1 + (real_lanes){0};
        const int64_t from = first < at.k ? at.k - first : 0, until = smaller(run, end - first);
        for (int64_t j = 0; j < width; j += LANES) {
            const int64_t column = (at.column + j) % PRESK_PANEL;
            const uint8_t *panel = at.panels + (at.column + j) / PRESK_PANEL * at.panel_bytes;
            if (at.column + j >= w->columns) memset(values, 0, (size_t)run * sizeof *values);
            for (int64_t chunk = 0; at.column + j < w->columns && chunk < run / PRESK_CHUNK; chunk++) {
                const real_lanes scales = halves_at(panel + scales_at[chunk] + 2 * column) * m->norm;
                FOR_BITS(m->bits, scale_chunk, mixes, &table, panel + chunks_at[chunk] + 4 * column, scales, values + chunk * PRESK_CHUNK)
            }
            float *row = to + (first + from - at.k) * stride + j;
            const int is_whole = until - from == run;
            const destination out = {gains, is_whole ? row : (float *)values, is_whole ? stride : LANES};
            if (mixes) mix_vectors(values, run, 8, m->rotation, &out);
            else mix_last(values, run, 1, m->rotation, &out);
            for (int64_t k = from; !is_whole && k < until; k++, row += stride) *(real_lanes *)row = values[k];
        }
    }
}

#include "dots.h"

const presk_compressed_routines PRESK_COMPRESSED_ROUTINES = {call_dots, expand_columns};
