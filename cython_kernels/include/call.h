/* How the host calls a routine, be it a generated kernel or a prebuilt product. */
#ifndef PRESK_CALL_H
#define PRESK_CALL_H

#include <stdint.h>

typedef struct presk_team presk_team;

typedef struct {
    char **p;         /* Each operand's first element, or a counter's first value. */
    const int64_t *n; /* `rank` extents, and the length of the axis that a scatter picks from. */
    const int64_t *s; /* For each operand, `rank + 1` strides, in elements. */
    int64_t rank, flags;
    char *workspace;  /* PRESK_WORKSPACE bytes of the caller's own. */
    presk_team *team; /* Workers that a product may use, or NULL. */
    int64_t skipped;  /* The depth at which a product starts in panels that were packed before. */
} presk_call;

typedef void (*presk_routine)(const presk_call *call);

enum { PRESK_LEFT_BF16 = 1, PRESK_RIGHT_BF16 = 2, PRESK_RESUMES = 4, PRESK_PACKED = 8 };
enum { PRESK_RESTING = 16 }; /* The right operand counts into the weights that follow it. */
/* From this bit on, 16 bits each: the rows, depth and columns of a cache block, or 0 for its own. */
enum { PRESK_BLOCKS_BIT = 8 };
enum { PRESK_WORKSPACE = 1 << 20, PRESK_MAX_RANK = 104 };

#endif
