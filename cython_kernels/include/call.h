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

enum { PRESK_RESUMES = 1, PRESK_PACKED = 2 };
enum { PRESK_RESTING = 4 }; /* The right operand counts into the weights that follow it. */
/* From these bits on, 5 bits each: the presk_dtype of the left operand and of the right. */
enum { PRESK_LEFT_BIT = 3, PRESK_RIGHT_BIT = 8 };
/* From this bit on, 16 bits each: the rows, depth and columns of a cache block, or 0 for its own. */
enum { PRESK_BLOCKS_BIT = 13 };
/* In their place, whether a grouped product scatters, and then the presk_dtype of its terms. */
enum { PRESK_SCATTERS = 1 << PRESK_BLOCKS_BIT, PRESK_TERMS_BIT = PRESK_BLOCKS_BIT + 1 };
/* Or the fields of an emulated product's presk_unit, 8 bits each, without their signs. */
enum { PRESK_UNIT_BIT = PRESK_BLOCKS_BIT };
/* Or, 8 bits each, a product of windows' lattices, the presk_dtype to which it rounds what overlaps, and
 * the number of axes along which it adds that. */
enum { PRESK_LATTICES_BIT = PRESK_BLOCKS_BIT, PRESK_ROUNDING_BIT = PRESK_BLOCKS_BIT + 8 };
enum { PRESK_OVERLAPS_BIT = PRESK_BLOCKS_BIT + 16 };
/* On a pack and on the products that read it: both operands are bf16, and no sum is cut in pieces. */
enum { PRESK_PAIRED_BIT = PRESK_BLOCKS_BIT + 48 };
/* On a kernel between products that the workers share: they share its rows too. */
enum { PRESK_SHARED_BIT = PRESK_PAIRED_BIT + 1 };
enum { PRESK_WORKSPACE = 1 << 20, PRESK_MAX_RANK = 104 };

#endif
