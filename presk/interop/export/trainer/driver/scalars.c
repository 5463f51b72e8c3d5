/* What the host computes for each update. No kernel has a step number compiled in. */
#include "trainer.h"

/* A sum, product, quotient or root of floats is the same when it is first rounded to a double. */
static double rounded(double x) { return RUN.form == FOLDED32 ? (double)(float)x : x; }

static double larger(double a, double b) { return a > b ? a : b; }

static double rate_at(double t) {
    double lr = rounded(RUN.lr), warmup = rounded(RUN.warmup), total = rounded((double)RUN.total);
    if (RUN.schedule == CONSTANT) return lr;
    double warm = t < warmup ? rounded(t / warmup) : 1;
    double span = larger(rounded(total - warmup), 1);
    double left = rounded(larger(rounded(span - larger(rounded(t - warmup), 0)), 0) / span);
    if (RUN.schedule == COSINE) {
        double angle = rounded(rounded(0x1.921fb54442d18p+0) * left);
        double sine = RUN.form == FOLDED32 ? (double)presk_sinf((float)angle) : presk_sin(angle);
        left = rounded(sine * sine);
    }
    return rounded(lr * rounded(warm * left));
}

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
