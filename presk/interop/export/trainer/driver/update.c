/* One update: the gradient of each shard, their mean, and the optimizer. It allocates nothing. */
#include "trainer.h"

enum { PIECE = 1024 };

double real_at(const char *arena, region at) {
    double value;
    presk_convert(&value, PRESK_F64, arena + at.offset, at.dtype, 1);
    return value;
}

/* The shards are added in their order, and the last one also divides. */
#define JOIN(T)                                                                                    \
    do {                                                                                           \
        T term[PIECE], *total = (T *)(arena + sum->total.offset) + done;                           \
        presk_convert(shard ? term : total, sum->total.dtype, source, sum->shard.dtype, n);        \
        if (shard)                                                                                 \
            for (size_t i = 0; i < n; i++) total[i] += term[i];                                    \
        if (shard + 1 == RUN.replicas)                                                             \
            for (size_t i = 0; i < n; i++) total[i] /= (T)RUN.replicas;                            \
    } while (0)

static void join(char *arena, const summand *sum, uint64_t shard) {
    for (size_t done = 0; done < sum->total.n; done += PIECE) {
        size_t n = sum->total.n - done < PIECE ? sum->total.n - done : PIECE;
        const char *source = arena + sum->shard.offset + done * presk_size_of(sum->shard.dtype);
        if (sum->total.dtype == PRESK_F64) JOIN(double);
        else JOIN(float);
    }
}

static int find_totals(char *arena, dataset *data, uint64_t t, const pooling_round *rounds,
                       size_t count) {
    for (size_t r = 0; r < count; r++)
        for (uint64_t shard = 0; shard < RUN.replicas; shard++) {
            int failed = load_shard(data, arena, t, shard);
            if (failed) return failed;
            rounds[r].call(arena);
            for (size_t k = 0; k < rounds[r].count; k++)
                join(arena, &RUN.totals[rounds[r].first + k], shard);
        }
    return 0;
}

int take_probe(char *arena, dataset *data, double *loss) {
    int failed = find_totals(arena, data, 0, RUN.probe_rounds, RUN.probe_round_count);
    *loss = 0;
    for (uint64_t shard = 0; !failed && shard < RUN.probed_shards; shard++) {
        if ((failed = load_shard(data, arena, 0, shard))) break;
        call_probe(arena);
        *loss = shard ? *loss + real_at(arena, RUN.probe) : real_at(arena, RUN.probe);
    }
    *loss /= (double)RUN.probed_shards;
    return failed;
}

int take_step(char *arena, dataset *data, powers *running, step_record *step) {
    int64_t start = presk_nanoseconds();
    scaler *next = &step->next;
    step->scale = next->scale;
    int failed = find_totals(arena, data, step->t, RUN.gradient_rounds, RUN.gradient_round_count);
    for (uint64_t shard = 0; !failed && shard < RUN.replicas; shard++) {
        if ((failed = load_shard(data, arena, step->t, shard))) break;
        call_gradient(arena, &step->scale);
        step->loss = shard ? step->loss + real_at(arena, RUN.loss) : real_at(arena, RUN.loss);
        for (size_t k = 0; k < RUN.sum_count; k++) join(arena, &RUN.sums[k], shard);
    }
    if (failed) return presk_fail(failed, "step %" PRIu64 ": %s", step->t, presk_error());
    call_squares(arena);
    step->loss /= (double)RUN.replicas;
    step->norm = sqrt(real_at(arena, RUN.squares));
    if (RUN.scaler.n && isfinite(step->loss) && !isfinite(step->norm) && next->scale > RUN.least_scale) {
        *next = (scaler){next->scale / 2, 0, next->skipped + 1};
        step->norm = INFINITY, step->rate = 0;
        memset(step->scalars, 0, sizeof step->scalars);
        step->ms = (double)(presk_nanoseconds() - start) / 1e6;
        return 0;
    }
    if (!isfinite(step->loss) || !isfinite(step->norm))
        return presk_fail(NOT_FINITE,
                          "step %" PRIu64 ": the %s is not finite, so the update was not made",
                          step->t, isfinite(step->loss) ? "gradient" : "loss");
    if (step->norm > RUN.largest_norm)
        return presk_fail(NOT_FINITE,
                          "step %" PRIu64 ": the gradient's norm of %.3g would overflow in the "
                          "update",
                          step->t, step->norm);
    step_scalars(running, step->t - (uint64_t)next->skipped, step->scalars);
    call_update(arena, step->scalars);
    if (RUN.scaler.n && ++next->good >= (double)RUN.scale_every)
        *next = (scaler){fmin(2 * next->scale, RUN.most_scale), 0, next->skipped};
    step->rate = real_at(arena, RUN.rate);
    step->ms = (double)(presk_nanoseconds() - start) / 1e6;
    return 0;
}

int check_weights(const char *arena, uint64_t t) {
    for (size_t k = 0; k < RUN.moved_count; k++)
        for (region at = RUN.moved[k]; at.n; at.n--, at.offset += presk_size_of(at.dtype))
            if (!isfinite(real_at(arena, at)))
                return presk_fail(NOT_FINITE,
                                  "step %" PRIu64 ": after the update, a weight is not finite", t);
    return 0;
}
