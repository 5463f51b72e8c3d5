/* What the host computes for each update. No kernel has a step number compiled in. */
#include "trainer.h"

/* A sum, product, quotient or root of floats is the same when it is first rounded to a double. */
static double rounded(double x) { return RUN.form == FOLDED32 ? (double)(float)x : x; }

static double relu(double x) { return x > 0 ? x : 0; }
static double cap(double x) { return rounded(1 - relu(rounded(1 - x))); }

static double rate_at(double t) {
    double lr = rounded(RUN.lr), warmup = rounded(RUN.warmup), total = rounded((double)RUN.total);
    if (RUN.schedule == CONSTANT) return lr;
    double warm = cap(rounded(t / (warmup > 1 ? warmup : 1)));
    double span = rounded(relu(rounded(rounded(total - warmup) - 1)) + 1);
    double done = cap(relu(rounded(rounded(t - warmup) / span)));
    double left = rounded(1 - done);
    if (RUN.schedule == COSINE) {
        double angle = rounded(rounded(0x1.921fb54442d18p+1) * done);
        double cosine = RUN.form == FOLDED32 ? (double)presk_cosf((float)angle) : presk_cos(angle);
        left = rounded(rounded(1 + cosine) * 0.5);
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
