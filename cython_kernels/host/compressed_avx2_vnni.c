/* Compressed weights on machines with AVX-VNNI. */
#include "compressed_sets.h"

#if defined(PRESK_KNOWS_AVX_VNNI)
#include <immintrin.h>
#include <string.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,f16c,avxvnni"))), apply_to = function)
#else
#pragma GCC target("avx2,f16c,avxvnni")
#endif

#define PRESK_DOTS_AVX2
#define PRESK_DOTS_VNNI
#define PRESK_COMPRESSED_ROUTINES presk_compressed_vnni
#include "compressed_products.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
