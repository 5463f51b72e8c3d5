/* Moving the bits of vectors, whatever their type: the first part of one, and a square of them. */
#ifndef PRESK_SQUARES_H
#define PRESK_SQUARES_H

typedef float raw __attribute__((vector_size(VECTOR_BYTES), aligned(4)));

/* A part is a vector's first so many bytes, a multiple of 4. No other memory is touched, and the
 * rest of what is loaded is zero. */
#if defined(PRESK_AVX512)
typedef __mmask16 vector_part;
PRESK_INLINE vector_part part_of(int64_t bytes) { return (vector_part)((1u << (bytes >> 2)) - 1); }
PRESK_INLINE raw load_part(const void *from, vector_part part) { return _mm512_maskz_loadu_ps(part, from); }
PRESK_INLINE void store_part(void *to, vector_part part, raw x) { _mm512_mask_storeu_ps(to, part, x); }
#else
typedef int vector_part;
PRESK_INLINE vector_part part_of(int64_t bytes) { return (vector_part)bytes; }

PRESK_INLINE raw load_part(const void *from, vector_part part) {
#if defined(PRESK_AVX2)
    return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(part), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28)));
#else
    float x[3] = {0};
    raw whole;
    if (part == VECTOR_BYTES) return memcpy(&whole, from, sizeof whole), whole;
    EACH(i, 3) if (4 * i < part) memcpy(x + i, (const char *)from + 4 * i, 4);
    return (raw){x[0], x[1], x[2], 0};
#endif
}

/* AVX2 has a masked store, but many processors take tens of cycles for it. */
PRESK_INLINE void store_part(void *to, vector_part part, raw x) {
    if (part == VECTOR_BYTES) memcpy(to, &x, sizeof x);
    else EACH(i, VECTOR_BYTES / 16 + 1) {
        const int bytes = 4 << i, start = part & (VECTOR_BYTES - 2 * bytes);
        if (part & bytes) memcpy((char *)to + start, (char *)&x + start, (size_t)bytes);
    }
}
#endif

/* The even or odd pieces of x, and then those of y. Pieces of 4 or 8 bytes stay within their 16. */
PRESK_INLINE raw unzipped(int bytes, int odd, raw x, raw y) {
#if defined(PRESK_AVX512)
    if (bytes == 16) return odd ? _mm512_shuffle_f32x4(x, y, 0xDD) : _mm512_shuffle_f32x4(x, y, 0x88);
    if (bytes == 8) return odd ? _mm512_shuffle_ps(x, y, 0xEE) : _mm512_shuffle_ps(x, y, 0x44);
    return odd ? _mm512_shuffle_ps(x, y, 0xDD) : _mm512_shuffle_ps(x, y, 0x88);
#elif defined(PRESK_AVX2)
    if (bytes == 16) return odd ? _mm256_permute2f128_ps(x, y, 0x31) : _mm256_permute2f128_ps(x, y, 0x20);
    if (bytes == 8) return odd ? _mm256_shuffle_ps(x, y, 0xEE) : _mm256_shuffle_ps(x, y, 0x44);
    return odd ? _mm256_shuffle_ps(x, y, 0xDD) : _mm256_shuffle_ps(x, y, 0x88);
#else
    if (bytes == 8) return (raw){x[2 * odd], x[2 * odd + 1], y[2 * odd], y[2 * odd + 1]};
    return (raw){x[odd], x[odd + 2], y[odd], y[odd + 2]};
#endif
}

/* Transposes 2 or 4 vectors that lie so far apart, as a square of pieces. */
PRESK_INLINE void turn_pieces(raw *x, int count, int apart, int bytes) {
    EACH(round, count / 2) {
        raw y[4];
        EACH(i, count) y[i] = unzipped(bytes, i >= count / 2, x[2 * i % count * apart], x[(2 * i % count + 1) * apart]);
        EACH(i, count) x[i * apart] = y[i];
    }
}

/* Transposes as many vectors as each has elements of this size. */
PRESK_INLINE void turn(raw *square, int size) {
    /* Under gcc's sanitizer, a division in a loop's condition loses its pragma, with a warning. */
    const int in_piece = 16 / size;
    EACH(i, VECTOR_BYTES / 16) turn_pieces(square + i * in_piece, in_piece, 1, size);
    EACH(i, in_piece) turn_pieces(square + i, VECTOR_BYTES / 16, in_piece, 16);
}

#endif
