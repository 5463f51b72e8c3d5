/* The native backend's reading of compressed weights, for the instruction set that the compiler is
 * told of. It is slow to compile, so only an export that has such weights defines PRESK_IN_PLACE. */
#include "compressed.h"

#if defined(PRESK_IN_PLACE)
#if defined(__AVX512VNNI__) && defined(__AVX512BW__)
#define PRESK_DOTS_AVX512
#if defined(__AVX512VBMI__)
#define PRESK_DOTS_VBMI
#endif
#elif defined(__AVX2__) && defined(__F16C__)
#define PRESK_DOTS_AVX2
#if defined(__AVXVNNI__)
#define PRESK_DOTS_VNNI
#endif
#endif
#if defined(__AVX2__)
#include <immintrin.h>
#endif
#define PRESK_COMPRESSED_ROUTINES presk_compressed_own
#include "compressed_products.h"
#else
static const presk_compressed_routines presk_compressed_own = {0, 0};
#endif

const presk_compressed_routines *presk_compressed_routines_for(int vector_bytes) {
    (void)vector_bytes;
    return &presk_compressed_own;
}
