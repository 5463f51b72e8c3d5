/* Rounding one group of a matrix's columns, with each error pushed into what is rounded later. */
#include <stddef.h>
#include <stdint.h>

#define PRESK_GROUP 256     /* The most columns in a group. */
#define PRESK_CANDIDATES 16 /* The scales that a row chooses among. */

/* The arrays are dense and row-major. An element's value is scale * level + offset. */
typedef struct {
    ptrdiff_t rows, columns;
    ptrdiff_t block;       /* Rows pass their errors on within runs of so many. */
    ptrdiff_t count;       /* Of the levels. */
    const float *levels;   /* Increasing whole numbers. */
    const float *wanted;   /* [rows, columns]: the weights, with the earlier groups' errors. */
    const float *across;   /* [columns, columns]: what column j's error adds to a later column. */
    const float *costs;    /* [columns]: of a squared residual. */
    const float *down;     /* [rows, block]: what each earlier row of its run adds to this row. */
    const float *scales;   /* [rows, PRESK_CANDIDATES] */
    const float *offsets;  /* [rows, PRESK_CANDIDATES] */
    const float *weights;  /* [rows, columns]: the originals, from which an error is measured. */
    float *passed;         /* [block, columns]: scratch. */
    int8_t *chosen_levels; /* [rows, columns] */
    uint8_t *choices;      /* [rows] */
    float *errors;         /* [rows, columns] */
    float *losses;         /* [rows] */
} presk_group;

/* Every processor gives the same bits. */
void presk_round_group(const presk_group *group);
