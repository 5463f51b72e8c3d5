/* The routine of feedback.h, for each width of vectors. */
#include "feedback.h"

#include <string.h>

#define ROUTINE baseline
#define TARGET
#define LANES 4
#include "candidates.h"

#ifdef __x86_64__
#define ROUTINE avx2
#define TARGET __attribute__((target("avx2")))
#define LANES 8
#include "candidates.h"

#define ROUTINE avx512
#define TARGET __attribute__((target("avx512f,avx512dq")))
#define LANES 16
#include "candidates.h"
#endif

void presk_round_group(const presk_group *group) {
    void (*routine)(const presk_group *) = baseline;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) routine = avx2;
    if (__builtin_cpu_supports("avx512dq")) routine = avx512;
#endif
    routine(group);
}
