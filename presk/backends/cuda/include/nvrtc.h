/* What the shared headers take from the C library and from gcc, neither of which NVRTC has. */
#ifndef PRESK_NVRTC_H
#define PRESK_NVRTC_H

typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;

#define PRESK_INLINE static __forceinline__
#define __extension__
#define __builtin_memcpy memcpy
#define __builtin_fma __fma_rn
#define __builtin_fmaf __fmaf_rn
#define __builtin_sqrt __dsqrt_rn
#define __builtin_sqrtf __fsqrt_rn
#define __builtin_fabs fabs
#define __builtin_fabsf fabsf
#define __builtin_floor floor
#define __builtin_floorf floorf
#define __builtin_copysign copysign
#define __builtin_copysignf copysignf
#define __builtin_signbit(x) (__double_as_longlong(x) < 0)
#define __builtin_inf() __longlong_as_double(0x7FF0000000000000ll)
#define __builtin_inff() __int_as_float(0x7F800000)
#define __builtin_nan(text) __longlong_as_double(0x7FF8000000000000ll)
#define __builtin_nanf(text) __int_as_float(0x7FC00000)

/* Starts a copy from the device's memory to shared memory, or without `is_read` of zeros. */
template <typename T> PRESK_INLINE void presk_copy(T *to, const T *from, bool is_read) {
#define PRESK_COPY(cached)                                                                        \
    asm volatile("{.reg .pred skips; setp.eq.u32 skips, %2, 0; cp.async." cached ".shared.global [%0], [%1], %3, skips;}" \
                 :: "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(from), "r"((uint32_t)is_read), "n"(sizeof(T)) : "memory")
    if constexpr (sizeof(T) == 16) PRESK_COPY("cg");
    else PRESK_COPY("ca");
}

/* Makes one group of the thread's copies since the last. */
PRESK_INLINE void presk_send_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/* Waits for all the thread's groups but the LATEST. */
template <int LATEST> PRESK_INLINE void presk_await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory"); }

/* A warp adds the product of 16 by 8 and 8 by 8 TF32 numbers to 16 by 8 sums, on tensor cores. With
 * g = lane / 4 and t = lane % 4, a lane has a[g or g + 8][t] and then the same at t + 4, b[t or t + 4][g],
 * and the sums of rows g and g + 8 at columns 2t and 2t + 1. */
PRESK_INLINE void presk_tf32_product(const uint32_t (&a)[4], const uint32_t (&b)[2], float *upper, float *lower) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

#endif
