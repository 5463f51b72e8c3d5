/* The few operations on compressed weights that each instruction set does in its own way. The file
 * that includes this names the set: PRESK_DOTS_AVX512 with VNNI, and perhaps PRESK_DOTS_VBMI;
 * PRESK_DOTS_AVX2, and perhaps PRESK_DOTS_VNNI; or none, for any machine. */
#if defined(PRESK_DOTS_AVX512)
enum { LANES = 16, TILE_ROWS = 8 };
#elif defined(PRESK_DOTS_AVX2)
enum { LANES = 8, TILE_ROWS = 4 };
#else
enum { LANES = 4, TILE_ROWS = 4 };
#endif

/* VNNI multiplies unsigned bytes by signed ones, so it takes each weight raised by a bias. */
#if defined(PRESK_DOTS_AVX512) || defined(PRESK_DOTS_VNNI)
enum { IS_BIASED = 1 };
#else
enum { IS_BIASED = 0 };
#endif

/* Without VBMI, looking the codes up takes longer than a tile's products. */
#if defined(PRESK_DOTS_VBMI)
enum { LOOKS_UP_QUICKLY = 1 };
#else
enum { LOOKS_UP_QUICKLY = 0 };
#endif

#define LANES_OF(type) __attribute__((vector_size(LANES * sizeof(type)), aligned(1)))
typedef float real_lanes LANES_OF(float);
typedef int32_t int_lanes LANES_OF(int32_t);
typedef uint32_t word_lanes LANES_OF(int32_t);
typedef int8_t byte_lanes LANES_OF(int32_t);

/* Given a count, Clang would unroll by it before inlining makes n a constant. */
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"
#define UNROLLED(i, n) _Pragma("clang loop unroll(full)") for (int i = 0; i < (n); i++)
#else
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)
#endif
/* A portable lookup is so long that eight of them would only slow the compiler down. */
#if defined(PRESK_DOTS_AVX512) || defined(PRESK_DOTS_AVX2) || defined(__aarch64__)
#define EACH_QUAD(quad) UNROLLED(quad, PRESK_CHUNK / 4)
#else
#define EACH_QUAD(quad) _Pragma("GCC unroll 1") for (int quad = 0; quad < PRESK_CHUNK / 4; quad++)
#endif
#define EVERY_BYTE(byte) (0x01010101u * (uint32_t)(byte))

PRESK_INLINE word_lanes lanes_at(const void *from) {
    word_lanes x;
    memcpy(&x, from, sizeof x);
    return x;
}

PRESK_INLINE real_lanes halves_at(const void *from) {
#if defined(PRESK_DOTS_AVX512)
    return (real_lanes)_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
#elif defined(PRESK_DOTS_AVX2)
    return (real_lanes)_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
#else
    real_lanes x = {0};
    UNROLLED(j, LANES) x[j] = presk_float_from_f16(((const uint16_t *)from)[j]);
    return x;
#endif
}

PRESK_INLINE int_lanes lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (int_lanes)lanes_at(numbers);
}

/* Lane j gets lane j ^ apart. */
PRESK_INLINE int_lanes exchanged(int_lanes x, int apart) {
#if defined(PRESK_DOTS_AVX512)
    if (apart == 1) return (int_lanes)_mm512_shuffle_epi32((__m512i)x, _MM_PERM_CDAB);
    if (apart == 2) return (int_lanes)_mm512_shuffle_epi32((__m512i)x, _MM_PERM_BADC);
    return (int_lanes)_mm512_permutexvar_epi32((__m512i)(lane_numbers() ^ apart), (__m512i)x);
#elif defined(PRESK_DOTS_AVX2)
    return (int_lanes)_mm256_permutevar8x32_epi32((__m256i)x, (__m256i)(lane_numbers() ^ apart));
#else
    return (int_lanes){x[0 ^ apart], x[1 ^ apart], x[2 ^ apart], x[3 ^ apart]};
#endif
}

PRESK_INLINE int_lanes larger_lanes(int_lanes a, int_lanes b) {
#if defined(PRESK_DOTS_AVX512)
    return (int_lanes)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif defined(PRESK_DOTS_AVX2)
    return (int_lanes)_mm256_max_epi32((__m256i)a, (__m256i)b);
#else
    return (a & (a > b)) | (b & (a <= b));
#endif
}

/* Of lanes within the range of a byte. */
PRESK_INLINE void put_bytes(int8_t *to, int_lanes x) {
#if defined(PRESK_DOTS_AVX512)
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)x));
#elif defined(PRESK_DOTS_AVX2)
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packs_epi16(halves, halves));
#else
    UNROLLED(j, LANES) to[j] = (int8_t)x[j];
#endif
}

/* A matrix's `levels`, each with these bits flipped, as `looked_up` wants them. */
typedef struct {
    word_lanes parts[4];
} level_table;

PRESK_INLINE level_table table_of(const int8_t *levels, uint8_t flipped) {
    level_table table;
    UNROLLED(part, 4) {
#if defined(PRESK_DOTS_VBMI)
        table.parts[part] = lanes_at(levels);
#elif defined(PRESK_DOTS_AVX512)
        table.parts[part] = (word_lanes)_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)levels + part));
#elif defined(PRESK_DOTS_AVX2)
        table.parts[part] = (word_lanes)_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)levels + part));
#else
        table.parts[part] = lanes_at(levels + 16 * part);
#endif
        table.parts[part] ^= EVERY_BYTE(flipped);
    }
    return table;
}

#if defined(PRESK_DOTS_AVX512)
#define OF_SIXTEEN(part, codes) (word_lanes) _mm512_shuffle_epi8((__m512i)(part), (__m512i)(codes))
#define BY_BIT(bit, codes, clear, set)                                                            \
    (word_lanes) _mm512_mask_blend_epi8(_mm512_movepi8_mask((__m512i)(codes << (7 - bit))), (__m512i)(clear), (__m512i)(set))
#elif defined(PRESK_DOTS_AVX2)
#define OF_SIXTEEN(part, codes) (word_lanes) _mm256_shuffle_epi8((__m256i)(part), (__m256i)(codes))
#define BY_BIT(bit, codes, clear, set)                                                            \
    (word_lanes) _mm256_blendv_epi8((__m256i)(clear), (__m256i)(set), (__m256i)(codes << (7 - bit)))
#endif

/* Each byte's entry. Only its low `bits` count. */
PRESK_INLINE word_lanes looked_up(int bits, const level_table *table, word_lanes codes) {
#if defined(PRESK_DOTS_VBMI)
    (void)bits;
    return (word_lanes)_mm512_permutexvar_epi8((__m512i)codes, (__m512i)table->parts[0]);
#elif defined(OF_SIXTEEN)
    word_lanes found[4];
    UNROLLED(part, 4) found[part] = OF_SIXTEEN(table->parts[part], codes & EVERY_BYTE(15));
    if (bits <= 4) return found[0];
    const word_lanes low = BY_BIT(4, codes, found[0], found[1]);
    return bits == 5 ? low : BY_BIT(5, codes, low, BY_BIT(4, codes, found[2], found[3]));
#elif defined(__aarch64__)
    (void)bits;
    uint8x16x4_t whole;
    memcpy(&whole, table, sizeof whole);
    return (word_lanes)vqtbl4q_u8(whole, (uint8x16_t)(codes & EVERY_BYTE(63)));
#else
    uint8_t bytes[sizeof codes];
    codes &= EVERY_BYTE((1 << bits) - 1);
    memcpy(bytes, &codes, sizeof bytes);
    UNROLLED(j, 16) bytes[j] = ((const uint8_t *)table)[bytes[j]];
    return lanes_at(bytes);
#endif
}

/* Adds to each lane the products of its four weights with four activations, which are never -128. */
PRESK_INLINE int_lanes with_dots(int_lanes sums, word_lanes weights, const int8_t *activations) {
    uint32_t four;
    memcpy(&four, activations, sizeof four);
    const word_lanes a = four + (word_lanes){0};
#if defined(PRESK_DOTS_AVX512)
    /* With the intrinsic, GCC copies every sum to another register and back. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(a));
    return sums;
#elif defined(PRESK_DOTS_VNNI)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(a));
    return sums;
#elif defined(PRESK_DOTS_AVX2)
    /* A pair is at most 2 · 128 · 127, so it does not saturate. */
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)weights), _mm256_sign_epi8((__m256i)a, (__m256i)weights));
    sums += (int_lanes)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
    __asm__("" : "+x"(sums)); /* Or GCC reorders the additions, and runs out of registers. */
    return sums;
#else
    typedef int16_t short_lanes LANES_OF(int32_t);
    const short_lanes even = ((short_lanes)(weights << 8 & 0xFF00FF00u) >> 8) * ((short_lanes)(a << 8 & 0xFF00FF00u) >> 8);
    const int_lanes pairs = (int_lanes)(even + ((short_lanes)weights >> 8) * ((short_lanes)a >> 8));
    return sums + ((int_lanes)((word_lanes)pairs << 16) >> 16) + (pairs >> 16);
#endif
}
