/* The products for any machine. On Arm that means NEON. */
#define PRESK_ROUTINES presk_baseline
#include "products.h"
