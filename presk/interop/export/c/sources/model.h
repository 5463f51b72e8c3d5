@title@
#ifndef @guard@
#define @guard@

#include "presk_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The bytes of an arena that holds the arguments, the result, and all that a call needs besides. */
#define @macro@ ((size_t)@arena@)

/* Tensors are dense and row-major. They are only read, and indices must be below their bounds. A
 * `const void *` is a compressed leaf, from presk_map. */
@arguments@

/* These point into the arena, and last until the caller releases them. */
@results@

@functions@

#ifdef __cplusplus
}
#endif
#endif
