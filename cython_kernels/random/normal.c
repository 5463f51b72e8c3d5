/* Normal draws for any processor, and for those with FMA, which need no call for each one. */
#include "random.h"

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) static void with_fma(int n, double *a, const double *b) {
    presk_box_muller_inline(n, a, b);
}
#endif

/* As presk_normal_from. */
int64_t presk_draw_normals(const uint8_t *key, int64_t first, int64_t n, double *out) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return presk_normal_from(key, first, n, out, with_fma);
#endif
    return presk_normal_from(key, first, n, out, presk_box_muller);
}
