/* Random draws from a 32-byte key. The stream of a key is its ChaCha20 keystream, with a 64-bit
 * block counter from 0 and a zero nonce; docs/randomness.md defines the draws.
 *
 * Under GCC and Clang each vector lane computes one block. Everything on the way to
 * presk_uniform is inlined, so it runs on the instruction set of the function that calls it.
 */
#ifndef PRESK_RANDOM_H
#define PRESK_RANDOM_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "elementary.h"

#if defined(__GNUC__) && !defined(PRESK_CUDA)
#define PRESK_RANDOM_INLINE static inline __attribute__((always_inline))
#if defined(__AVX512F__)
#define PRESK_CHACHA_BLOCKS 16
#else
#define PRESK_CHACHA_BLOCKS 8
#endif
typedef uint32_t presk_chacha_lanes __attribute__((vector_size(4 * PRESK_CHACHA_BLOCKS)));
#else
#define PRESK_RANDOM_INLINE static inline
#define PRESK_CHACHA_BLOCKS 1
typedef uint32_t presk_chacha_lanes;
#endif

/* The 64-bit words that one call of presk_chacha gives. */
#define PRESK_CHACHA_WORDS (8 * PRESK_CHACHA_BLOCKS)

/* These are macros because passing a wide vector to a function depends on the instruction set. */
#define PRESK_CHACHA_ROTATE(x, n) (((x) << (n)) | ((x) >> (32 - (n))))

#if defined(__AVX2__) && PRESK_CHACHA_BLOCKS == 8 && !defined(__clang__)
/* A rotation by whole bytes is one shuffle. Clang finds that by itself, and GCC does not. */
typedef uint8_t presk_chacha_bytes __attribute__((vector_size(32)));
#define PRESK_CHACHA_ROTATE_BYTES(x, n)                                                          \
    (presk_chacha_lanes) __builtin_shuffle(                                                      \
        (presk_chacha_bytes)(x),                                                                 \
        (presk_chacha_bytes)((presk_chacha_lanes){0, 1, 2, 3, 4, 5, 6, 7} * 0x04040404u +        \
                             PRESK_CHACHA_ROTATE(0x03020100u, n)))
#else
#define PRESK_CHACHA_ROTATE_BYTES PRESK_CHACHA_ROTATE
#endif

#define PRESK_CHACHA_QUARTER(a, b, c, d)                                                         \
    do {                                                                                         \
        a += b;                                                                                  \
        d = PRESK_CHACHA_ROTATE_BYTES(d ^ a, 16);                                                \
        c += d;                                                                                  \
        b = PRESK_CHACHA_ROTATE(b ^ c, 12);                                                      \
        a += b;                                                                                  \
        d = PRESK_CHACHA_ROTATE_BYTES(d ^ a, 8);                                                 \
        c += d;                                                                                  \
        b = PRESK_CHACHA_ROTATE(b ^ c, 7);                                                       \
    } while (0)

/* out[w][b] is the 32-bit word w of block `block + b`. */
PRESK_RANDOM_INLINE void presk_chacha(const uint8_t *key, uint64_t block,
                                      uint32_t out[16][PRESK_CHACHA_BLOCKS]) {
    const uint32_t expand_32_byte_k[4] = {0x61707865u, 0x3320646eu, 0x79622d32u, 0x6b206574u};
    const presk_chacha_lanes zero = {0};
    presk_chacha_lanes start[16], x[16];
    uint32_t counter[2][PRESK_CHACHA_BLOCKS];

    for (int w = 0; w < 4; w++) start[w] = zero + expand_32_byte_k[w];
    for (int w = 0; w < 8; w++) {
        const uint8_t *p = key + 4 * w;
        start[4 + w] =
            zero + (p[0] | (uint32_t)p[1] << 8 | (uint32_t)p[2] << 16 | (uint32_t)p[3] << 24);
    }
    for (int b = 0; b < PRESK_CHACHA_BLOCKS; b++) {
        counter[0][b] = (uint32_t)(block + (uint64_t)b);
        counter[1][b] = (uint32_t)((block + (uint64_t)b) >> 32);
    }
    memcpy(&start[12], counter, sizeof counter);
    start[14] = start[15] = zero;

    for (int w = 0; w < 16; w++) x[w] = start[w];
    for (int pair = 0; pair < 10; pair++) {
        PRESK_CHACHA_QUARTER(x[0], x[4], x[8], x[12]);
        PRESK_CHACHA_QUARTER(x[1], x[5], x[9], x[13]);
        PRESK_CHACHA_QUARTER(x[2], x[6], x[10], x[14]);
        PRESK_CHACHA_QUARTER(x[3], x[7], x[11], x[15]);
        PRESK_CHACHA_QUARTER(x[0], x[5], x[10], x[15]);
        PRESK_CHACHA_QUARTER(x[1], x[6], x[11], x[12]);
        PRESK_CHACHA_QUARTER(x[2], x[7], x[8], x[13]);
        PRESK_CHACHA_QUARTER(x[3], x[4], x[9], x[14]);
    }
    for (int w = 0; w < 16; w++) x[w] += start[w];
    memcpy(out, x, sizeof x);
}

/* Bytes 32i to 32i + 31 of the stream. `out` may be `key`. */
static inline void presk_key_split(const uint8_t *key, uint64_t i, uint8_t *out) {
    uint32_t state[16][PRESK_CHACHA_BLOCKS];
    presk_chacha(key, i / 2, state);
    for (unsigned byte = 0; byte < 32; byte++)
        out[byte] = (uint8_t)(state[i % 2 * 8 + byte / 4][0] >> (byte % 4 * 8));
}

/* The 64-bit words first .. first + n - 1 of the stream. */
static inline void presk_words(const uint8_t *key, int64_t first, int64_t n, uint64_t *out) {
    uint32_t state[16][PRESK_CHACHA_BLOCKS];
    for (int64_t done = 0; done < n;) {
        const int64_t at = first + done;
        presk_chacha(key, (uint64_t)(at / 8), state);
        for (int i = (int)(at % 8); i < PRESK_CHACHA_WORDS && done < n; i++)
            out[done++] = state[i % 8 * 2][i / 8] | (uint64_t)state[i % 8 * 2 + 1][i / 8] << 32;
    }
}

/* The uniform draws of the PRESK_CHACHA_BLOCKS blocks from `block` on. */
PRESK_RANDOM_INLINE void presk_uniform_blocks(const uint8_t *key, uint64_t block, double *out) {
    uint32_t state[16][PRESK_CHACHA_BLOCKS];
    double draws[8][PRESK_CHACHA_BLOCKS];
    presk_chacha(key, block, state);
    /* (word >> 11) / 2^53, exactly, in two parts: only 32-bit integers convert in vectors. */
    for (int j = 0; j < 8; j++)
        for (int b = 0; b < PRESK_CHACHA_BLOCKS; b++) {
            const uint32_t low = state[2 * j][b], high = state[2 * j + 1][b];
            const int32_t upper = (int32_t)(high >> 6);
            const int32_t lower = (int32_t)((high & 63) << 21 | low >> 11);
            draws[j][b] = upper * 0x1p-26 + lower * 0x1p-53;
        }
    for (int b = 0; b < PRESK_CHACHA_BLOCKS; b++)
        for (int j = 0; j < 8; j++) out[8 * b + j] = draws[j][b];
}

/* The uniform draws first .. first + n - 1, in [0, 1). No work is wasted when `first` is a
 * multiple of 8 and `n` one of PRESK_CHACHA_WORDS. */
PRESK_RANDOM_INLINE void presk_uniform(const uint8_t *key, int64_t first, int64_t n, double *out) {
    double edge[PRESK_CHACHA_WORDS];
    for (int64_t done = 0; done < n;) {
        const int64_t at = first + done, skip = at % 8;
        const int64_t room = PRESK_CHACHA_WORDS - skip;
        const int64_t count = n - done < room ? n - done : room;
        const int whole = count == PRESK_CHACHA_WORDS;
        presk_uniform_blocks(key, (uint64_t)(at / 8), whole ? out + done : edge);
        if (!whole) memcpy(out + done, edge + skip, (size_t)count * sizeof(double));
        done += count;
    }
}

/* Turns each uniform draw a[i] into a normal draw, with the help of b[i]. */
PRESK_INLINE void presk_box_muller_inline(int n, double *a, const double *b) {
    const double two_pi = 0x1.921fb54442d18p+2;
    for (int i = 0; i < n; i++) a[i] = sqrt(-2 * presk_log(a[i]));
    for (int i = 0; i < n; i++) a[i] *= presk_cos(two_pi * b[i]);
}

static inline void presk_box_muller(int n, double *a, const double *b) {
    presk_box_muller_inline(n, a, b);
}

/* n standard normal draws that start at word `first`. Returns the first word left unread, which
 * is first + 2n unless a zero had to be drawn again. `box_muller` is presk_box_muller, or a copy
 * for another instruction set. */
static inline int64_t presk_normal_from(const uint8_t *key, int64_t first, int64_t n, double *out,
                                        void (*box_muller)(int, double *, const double *)) {
    double u[PRESK_CHACHA_WORDS], turns[PRESK_CHACHA_WORDS / 2];
    for (int64_t done = 0; done < n;) {
        int used = 0, pairs = 0;
        presk_uniform(key, first, PRESK_CHACHA_WORDS, u);
        while (used + 1 < PRESK_CHACHA_WORDS && done + pairs < n) {
            const double a = u[used++];
            if (a != 0) out[done + pairs] = a, turns[pairs++] = u[used++];
        }
        box_muller(pairs, out + done, turns);
        first += used, done += pairs;
    }
    return first;
}

/* The first n standard normal draws. */
static inline void presk_normal(const uint8_t *key, int64_t n, double *out) {
    presk_normal_from(key, 0, n, out, presk_box_muller);
}

#endif
