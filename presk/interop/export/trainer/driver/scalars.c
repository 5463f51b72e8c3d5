/* What the host computes for each update. No kernel has a step number compiled in. */
#include "trainer.h"

void step_scalars(powers *running, uint64_t t, double step[3]) {
    if (RUN.form == DIRECT) {
        step[0] = (double)t;
        return;
    }
    /* Running products, since pow differs between C libraries. */
    for (; running->t < t; running->t++) {
        running->first = rounded(running->first * rounded(RUN.beta1));
        running->second = rounded(running->second * rounded(RUN.beta2));
    }
    double q = rounded(sqrt(rounded(1 - running->second))), rate = rate_at(rounded((double)t));
    step[0] = rounded(rounded(rate * q) / rounded(1 - running->first));
    step[1] = rounded(rounded(RUN.eps) * q);
    step[2] = rate;
}
