/* The operands of tensor cores: their bits, and the instructions that take them. */
#ifndef PRESK_OPERANDS_H
#define PRESK_OPERANDS_H

#include "formats.h"

enum presk_operand { PRESK_AS_BF16, PRESK_AS_F16, PRESK_AS_TF32, PRESK_AS_F8E4M3, PRESK_AS_F8E5M2 };

constexpr int presk_operand_bits(presk_operand type) { return type == PRESK_AS_TF32 ? 32 : type < PRESK_AS_TF32 ? 16 : 8; }

/* The number is one of that type. A NaN is made quiet, so that it stays one without its last bits. */
PRESK_INLINE uint32_t presk_operand_of(presk_operand type, float x) {
    if (type == PRESK_AS_F8E4M3) return presk_f8e4m3_from_float(x);
    if (type == PRESK_AS_F8E5M2) return presk_f8e5m2_from_float(x);
    if (type == PRESK_AS_F16) return presk_f16_from_float(x);
    return (x != x ? 0x7FC00000u : presk_bits_of_float(x)) >> (32 - presk_operand_bits(type));
}

/* The number that the low bits hold. */
PRESK_INLINE float presk_operand_value(presk_operand type, uint32_t bits) {
    const presk_dtype stored[] = {PRESK_BF16, PRESK_F16, PRESK_F32, PRESK_F8E4M3, PRESK_F8E5M2};
    return presk_widened(stored[type], bits);
}

#ifdef __CUDA_ARCH__
#ifndef PRESK_ARCHITECTURE
#define PRESK_ARCHITECTURE (__CUDA_ARCH__ / 10)
#endif

#define PRESK_SUMS "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
#define PRESK_ROWS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])

/* Lane 8m + r names row r of matrix m, which is four words of shared memory. Each lane gets word
 * lane % 4 of row lane / 4 of every matrix, or of its TRANSPOSE as 8 by 8 halves of words. */
template <bool TRANSPOSE> PRESK_INLINE void presk_load_matrices(const uint32_t *row, uint32_t (&words)[4]) {
#define PRESK_LDMATRIX(how)                                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];"        \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                 \
                 : "r"((uint32_t)__cvta_generic_to_shared(row)) : "memory")
    if constexpr (TRANSPOSE) PRESK_LDMATRIX(".trans");
    else PRESK_LDMATRIX("");
}

/* `presk_tf32_product` for any type. Each of its numbers is here a word of terms, the first lowest. */
template <presk_operand TYPE> PRESK_INLINE void presk_warp_product(const uint32_t (&a)[4], const uint32_t (&b)[2], float *upper, float *lower) {
#define PRESK_MMA(type)                                                                           \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32"                             \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
        : PRESK_SUMS : PRESK_ROWS, "r"(b[0]), "r"(b[1]))
    if constexpr (TYPE == PRESK_AS_BF16) PRESK_MMA("bf16");
    else if constexpr (TYPE == PRESK_AS_F16) PRESK_MMA("f16");
    else presk_tf32_product(a, b, upper, lower);
}

/* The same for four warps at once, which read b in shared memory: the first 4 words of 8 columns,
 * and 128 bytes on their other 4. The descriptor counts in 16 bytes, and asks for no swizzle. */
template <presk_operand LEFT, presk_operand RIGHT>
PRESK_INLINE void presk_warpgroup_product(const uint32_t (&a)[4], const uint32_t *b, float *upper, float *lower) {
    const uint64_t descriptor = (__cvta_generic_to_shared(b) & 0x3FFFF) >> 4 | 8ull << 16 | 8ull << 32;
#define PRESK_WGMMA(types)                                                                        \
    asm volatile("wgmma.fence.sync.aligned;\n"                                                    \
                 "wgmma.mma_async.sync.aligned.m64n8k32.f32." types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1;\n" \
                 "wgmma.commit_group.sync.aligned;\n"                                             \
                 "wgmma.wait_group.sync.aligned 0;"                                               \
                 : PRESK_SUMS : PRESK_ROWS, "l"(descriptor) : "memory")
    if constexpr (LEFT == PRESK_AS_F8E4M3 && RIGHT == LEFT) PRESK_WGMMA("e4m3.e4m3");
    else if constexpr (LEFT == PRESK_AS_F8E4M3) PRESK_WGMMA("e4m3.e5m2");
    else if constexpr (RIGHT == LEFT) PRESK_WGMMA("e5m2.e5m2");
    else PRESK_WGMMA("e5m2.e4m3");
}

/* `wgmma` sees a thread's stores to shared memory only after this. */
PRESK_INLINE void presk_share_with_warpgroups() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
#endif

#endif
