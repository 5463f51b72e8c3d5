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

#endif
