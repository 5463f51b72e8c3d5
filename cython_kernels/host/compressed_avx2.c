/* Compressed weights on machines with AVX2. */
#include "compressed_sets.h"

#if defined(__x86_64__)
#include <immintrin.h>
#include <string.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,f16c")
#endif

#define PRESK_DOTS_AVX2
#define PRESK_COMPRESSED_ROUTINES presk_compressed_avx2
#include "compressed_products.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
