/* Chains of fused multiply-adds, with the sizes of their partial sums. */
#include <stddef.h>

#define PRESK_CHAINS 32

/* What PRESK_CHAINS chains give. A step errs by at most half a last place of its partial sum, and
   by at most its term. Its ceiling is the lesser, with both sizes taken `margin` times. */
typedef struct {
    double totals[PRESK_CHAINS], ceilings[PRESK_CHAINS], squares[PRESK_CHAINS];
} presk_chained;

/* Chain j adds row[k] * panel[k][j] for each k below `depth`, from +0. */
typedef void (*presk_chains)(const double *row, const double *panel, ptrdiff_t depth,
                             double margin, presk_chained *out);

/* In binary32 if `single`, which must then hold the factors. Unless it `weighs`, the ceilings are 0. */
presk_chains presk_chains_in(int single, int weighs);
