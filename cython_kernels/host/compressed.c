/* Compressed weights on any machine, and the choice among the instruction sets. */
#include "compressed_sets.h"

#define PRESK_COMPRESSED_ROUTINES presk_compressed_baseline
#include "compressed_products.h"

#if defined(__x86_64__)
#include <cpuid.h>

extern const presk_compressed_routines presk_compressed_vbmi, presk_compressed_avx512, presk_compressed_vnni,
    presk_compressed_avx2;
static const presk_compressed_routines *for_avx512, *for_avx2;

/* A virtual machine takes microseconds over `cpuid`, so it is asked once. */
__attribute__((constructor)) static void choose_sets(void) {
    __builtin_cpu_init();
    for_avx2 = __builtin_cpu_supports("avx2") ? &presk_compressed_avx2 : &presk_compressed_baseline;
#if defined(PRESK_KNOWS_AVX_VNNI)
    unsigned a, b, c, d;
    if (__builtin_cpu_supports("avx2") && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1)
        for_avx2 = &presk_compressed_vnni;
#endif
    for_avx512 = for_avx2;
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw"))
        for_avx512 = __builtin_cpu_supports("avx512vbmi") ? &presk_compressed_vbmi : &presk_compressed_avx512;
}
#endif

const presk_compressed_routines *presk_compressed_routines_for(int vector_bytes) {
#if defined(__x86_64__)
    if (vector_bytes > 16) return vector_bytes > 32 ? for_avx512 : for_avx2;
#endif
    (void)vector_bytes;
    return &presk_compressed_baseline;
}
