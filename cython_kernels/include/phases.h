/* A convolution of an image that is known to be zero off a lattice, as a transposed convolution's is.
 * The positions along a kept axis fall into phases, each of which meets the lattice at only some
 * positions of a summed axis. Each phase is a product of those terms alone.
 *
 * After c, a and b, each such pair of axes has two counters: the distance from the lattice, which
 * moves along the two, and the lattice's period. Included by scattered.h.
 *
 * Leaving out a zero term changes a chain only if the other factor is not finite, or if the chain has
 * underflowed to -0. Every element of the other factor is in some phase, so both show in c, and the
 * whole product is then computed after all. */
#ifndef PRESK_PHASES_H
#define PRESK_PHASES_H
static inline int64_t lattices_of(const presk_call *call) { return call->flags >> PRESK_LATTICES_BIT & 0xFF; }

/* A call of one's own, over the same three operands. */
typedef struct {
    presk_call call;
    char *p[3];
    int64_t n[PRESK_MAX_RANK + 1], s[3 * (PRESK_MAX_RANK + 1)];
} own_call;

static void copy_call(own_call *to, const presk_call *call) {
    to->call = *call;
    to->call.p = memcpy(to->p, call->p, sizeof to->p);
    to->call.n = memcpy(to->n, call->n, (size_t)(call->rank + 1) * sizeof(int64_t));
    to->call.s = memcpy(to->s, call->s, (size_t)(3 * (call->rank + 1)) * sizeof(int64_t));
}

/* Keeps every so manyth position of an axis, from the first on. */
static void thin_out(own_call *x, presk_dtype wide, int64_t axis, int64_t first, int64_t step) {
    x->n[axis] = first < x->n[axis] ? parts_of(x->n[axis] - first, step) : 0;
    for (int k = 0; k < 3; k++) {
        int64_t *stride = &x->s[k * (x->call.rank + 1) + axis];
        x->p[k] = operand_at(&x->call, k, wide, first * *stride).start, *stride *= step;
    }
}

/* Narrows a copy of the call to the phase of this number. Returns how many phases there are, or 0 if
 * some summed position might be in none. */
static int64_t choose_phase(own_call *x, const presk_call *call, presk_dtype wide, int64_t number) {
    int64_t phases = 1;
    copy_call(x, call);
    for (int64_t k = 0; k < lattices_of(call); k++) {
        const int64_t *steps = call->s + (3 + 2 * k) * (call->rank + 1), period = (intptr_t)call->p[4 + 2 * k];
        int64_t pair[2] = {0, 0}, first = 0;
        for (int64_t axis = 0; axis < call->rank; axis++)
            if (steps[axis]) pair[group_of(call, axis) == DEPTH] = axis;
        if (call->n[pair[0]] < period) return 0;
        const int64_t phase = number / phases % period, distance = (intptr_t)call->p[3 + 2 * k] + phase * steps[pair[0]];
        while (first < period && (distance + first * steps[pair[1]]) % period) first++;
        thin_out(x, wide, pair[0], phase, period), thin_out(x, wide, pair[1], first, period);
        phases *= period;
    }
    return phases;
}
#endif

/* Whether no element of c is infinite, NaN or -0. */
static int TYPED(is_ordinary)(const presk_call *call) {
    axis_group g;
    int64_t axes[PRESK_MAX_RANK], count = 0, odd = 0;
    for (int64_t axis = 0; axis < call->rank; axis++)
        if (group_of(call, axis) != DEPTH) count = insert_axis(axes, count, call, axis);
    clear_group(&g);
    for (int64_t k = 0; k < count; k++) add_outer_axis(&g, (walked_axis){call->n[axes[k]], {call->s[axes[k]], 0, 0}});
    const int64_t length = g.axes[0].n, step = g.axes[0].s[0];
    for (int64_t line = 0; line < g.count; line += length) {
        const REAL *c = (const REAL *)call->p[0] + line_at(&g, 0, line);
        for (int64_t j = 0; j < length; j++) {
            const REAL x = c[j * step];
            odd |= (x - x != 0) | ((x == 0) & (__builtin_signbit(x) != 0));
        }
    }
    return !odd;
}

/* Returns whether c has its exact value. */
static int TYPED(by_phases)(const presk_call *call) {
    own_call x;
    for (int64_t axis = 0; axis < call->rank; axis++)
        if (!call->n[axis]) return 0;
    const int64_t phases = lattices_of(call) ? choose_phase(&x, call, WIDE, 0) : 0;
    for (int64_t number = 0; number < phases; number++) {
        choose_phase(&x, call, WIDE, number);
        TYPED(windowed)(&x.call, 0);
    }
    return phases && TYPED(is_ordinary)(call);
}
