/* Compressed weights on machines with AVX-512's VNNI and VBMI. */
#include "compressed_sets.h"

#if defined(__x86_64__)
#include <immintrin.h>
#include <string.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512vnni,avx512vbmi"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512vnni,avx512vbmi")
#endif

#define PRESK_DOTS_AVX512
#define PRESK_DOTS_VBMI
#define PRESK_COMPRESSED_ROUTINES presk_compressed_vbmi
#include "compressed_products.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
