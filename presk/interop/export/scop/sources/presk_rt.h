/* What the nests need: the conversions of narrow types, as functions that touch no memory. */
#ifndef PRESK_RT_H
#define PRESK_RT_H

#define PRESK_CONST __attribute__((const))
#define PRESK_INLINE static inline __attribute__((always_inline)) PRESK_CONST
#define PRESK_INFINITY __builtin_inf()
#define PRESK_NAN __builtin_nan("")

#include "formats.h"

#endif
