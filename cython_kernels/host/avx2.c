/* The products for machines with AVX2. The file asks for that itself, so it needs no flag. */
#if defined(__x86_64__)
#include <immintrin.h>
#include <string.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define PRESK_AVX2
#define PRESK_ROUTINES presk_avx2
#include "products.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
