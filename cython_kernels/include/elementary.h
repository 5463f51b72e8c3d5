/* exp, log, tanh, sin, cos and erf in double (presk_exp) and float (presk_expf).

   They are made of IEEE 754 operations and fused multiply-adds alone, so their bits are the same
   on every machine, provided that the compiler is given -ffp-contract=off. Each is within 2 ULP.
   All but the double sin and cos have no branch, and a plain loop over them vectorises under
   -O3 -fno-math-errno -fno-trapping-math. They leave the exception flags in no particular state. */
#ifndef PRESK_ELEMENTARY_H
#define PRESK_ELEMENTARY_H

#include "elementary_bits.h"
#include "elementary_f32.h"
#include "elementary_f64.h"

#endif
