/* Plain loops over elementary.h, as generated code writes them. */
#include "elementary.h"
#include "formats.h"

#define LOOP(name, from, to)                                                                     \
    void loop_##name(const from *x, to *y, long n) {                                             \
        for (long i = 0; i < n; i++) y[i] = presk_##name(x[i]);                                  \
    }
#define BOTH(name) LOOP(name, double, double) LOOP(name##f, float, float)

BOTH(exp)
BOTH(log)
BOTH(tanh)
BOTH(sin)
BOTH(cos)
BOTH(erf)
LOOP(bf16_from_float, float, uint16_t)
LOOP(float_from_bf16, uint16_t, float)
LOOP(f16_from_float, float, uint16_t)
LOOP(float_from_f16, uint16_t, float)
