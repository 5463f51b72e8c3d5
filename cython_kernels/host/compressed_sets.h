/* Whether the compiler knows AVX-VNNI, as GCC does from 11 and Clang from 12. */
#if defined(__x86_64__) && __has_include(<avxvnniintrin.h>)
#define PRESK_KNOWS_AVX_VNNI
#endif
