/* What schedule.c says about the run, and the parts of the program that carries it out.
 *
 * A function that returns an int gives 0, or the number of Presk's diagnostic. */
#ifndef TRAINER_H
#define TRAINER_H

#ifndef _XOPEN_SOURCE
#define _XOPEN_SOURCE 700
#endif
#include "presk_rt.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { STATE_HEADER = 128, DIGEST = 32, PATH_ROOM = 4096, NOT_FINITE = 7001, NO_DEVICE = 7001 };

/* `n` elements, `offset` bytes into the arena. */
typedef struct {
    size_t offset, n;
    presk_dtype dtype;
} region;

/* A tensor of the batch. `outer` counts the positions of the axes before `batch`. */
typedef struct {
    region at;
    size_t outer;
} column;

/* A shard's gradient, and the sum that it joins. */
typedef struct {
    region total, shard;
} summand;

/* A call for each shard, whose estimates join `count` of RUN.totals, from `first` on. */
typedef struct {
    void (*call)(char *arena);
    size_t first, count;
} pooling_round;

/* Of a device with its own memory, which holds the state between the first of these and the last. */
typedef struct {
    /* Refuses one that falls short of what the kernels demand. */
    int (*open)(void);
    void (*send_state)(char *arena), (*fetch_state)(char *arena);
} device_hooks;

typedef enum { DIRECT, FOLDED64, FOLDED32 } adamw_form;

typedef struct {
    const char *model, *configuration, *data, *sample_type, *weights_type, *folder;
    uint64_t seed, total, steps, every;
    uint64_t samples, batch, replicas, per_epoch, shuffle_seed;
    int shuffles;

    /* Only a folded form has the three numbers here. */
    adamw_form form;
    double beta1, beta2, eps, largest_norm;

    /* If the loss is scaled: where a state has its `scaler`, and the rule's numbers. */
    region scaler;
    uint64_t scale_every;
    double first_scale, least_scale, most_scale;

    /* NULL on the CPU. */
    const device_hooks *device;
    size_t arena;
    region key, order, sample, loss, squares, rate, probe;
    uint64_t update_launches, probe_launches, probed_shards;

    size_t column_count, weight_count, trained_count, moved_count, sum_count,
        read_count, write_count;
    const column *columns;
    const presk_leaf *sample_leaves, *weight_leaves;
    /* `averages` has one for each weight, or is NULL. */
    const region *weights, *moved, *averages;
    /* Each line of a state's table. The weights come first. */
    const char *const *names;
    /* Of each weight, its place among the trained, or -1. */
    const ptrdiff_t *trained_places;
    const summand *sums, *totals;
    /* They find the sums over the whole batch that an objective such as a masked mean reads. */
    const pooling_round *gradient_rounds, *probe_rounds;
    size_t gradient_round_count, probe_round_count;
    /* The payload of a state, in its order. */
    const region *reads, *writes;
    /* That of a state with no update done. */
    unsigned char state_header[STATE_HEADER];
    /* The digests of a state of version 1. */
    unsigned char first_run_digest[DIGEST], first_layout_digest[DIGEST];
} training_run;

/* schedule.c */
extern const training_run RUN;
void set_defaults(char *arena);
double rate_at(double t);
/* Sets the optimizer's state up, from the weights. */
void call_start(char *arena);
/* `step` points to the loss's scale. */
void call_gradient(char *arena, const double *step);
/* Leaves the sum of the squares of the step's gradient in RUN.squares. */
void call_squares(char *arena);
void call_update(char *arena, const double *step);
void call_probe(char *arena);

static inline size_t bytes_of(region r) { return r.n * presk_size_of(r.dtype); }

/* A sum, product, quotient or root of floats is the same when it is first rounded to a double. */
static inline double rounded(double x) { return RUN.form == FOLDED32 ? (double)(float)x : x; }

/* scalars.c. The powers are those of the betas at step `t`. */
typedef struct {
    uint64_t t;
    double first, second;
} powers;

/* The step number, or for a folded form alpha, epsilon and the rate. `t` never goes back. */
void step_scalars(powers *running, uint64_t t, double step[3]);

/* samples.c. `epoch` is the one whose order the arena holds. */
typedef struct {
    presk_file file;
    uint64_t epoch;
} dataset;

int open_samples(dataset *data, const char *path);
uint64_t epoch_of(uint64_t t);
/* The samples and the key of one shard of step t. Step 0 is the probe. */
int load_shard(dataset *data, char *arena, uint64_t t, uint64_t shard);

static inline int cannot(const char *verb, const char *path) {
    return presk_fail(9003, "cannot %s %s: %s", verb, path, strerror(errno));
}

/* folder.c */
typedef struct {
    const char *path;
    int is_held, lock;
    /* Whether every checkpoint in it now belongs to this run. */
    int is_cleared;
    /* The number of the `earlier-` folder that this invocation has made, or 0. */
    unsigned aside;
    /* The last stem that it has written. */
    char stem[32];
} run_folder;

/* Makes it, if need be, and refuses it if a live run holds it. `resume` may be NULL. */
int hold_folder(run_folder *folder, const char *path, const char *resume);
void release_folder(run_folder *folder);
/* Moves aside what other runs have left. Gives 1, or 0 with errno set. */
int make_way(run_folder *folder, const char *stem);

/* state.c */
int start_fresh(char *arena, const char *path);
int restore_state(char *arena, const char *path, uint64_t *updates);

typedef struct {
    char weights[PATH_ROOM], state[PATH_ROOM], averages[PATH_ROOM];
    unsigned char checksum[DIGEST];
} checkpoint;

/* Returns once FOLDER/STEM.psk.d, STEM.psk.s and any STEM.ema.psk.d are durable. */
int save(const char *arena, run_folder *held, const char *stem, uint64_t updates,
         checkpoint *made);

/* sha256.c */
typedef struct {
    uint32_t h[8];
    uint64_t length;
    unsigned char block[64];
} sha256;

void sha256_start(sha256 *s);
void sha256_add(sha256 *s, const void *data, size_t bytes);
void sha256_finish(sha256 *s, unsigned char digest[DIGEST]);

/* update.c. The loss's scale, the updates since it changed, and the steps that have made none. */
typedef struct {
    double scale, good, skipped;
} scaler;

/* The caller sets `t`, and `next` before the first step. */
typedef struct {
    uint64_t t;
    double loss, norm, rate, ms, scale, scalars[3];
    scaler next;
} step_record;

double real_at(const char *arena, region at);
/* A loss or a gradient that is not finite stops it before the weights move, unless a smaller scale
 * of the loss may mend that. */
int take_step(char *arena, dataset *data, powers *running, step_record *step);
int take_probe(char *arena, dataset *data, double *loss);
/* After the last update, step `t`, whose faults no next loss would show. */
int check_weights(const char *arena, uint64_t t);

/* telemetry.c. Without a stream, nothing is recorded. */
typedef struct {
    FILE *stream;
    const char *path;
    char run[33];
    uint64_t seq;
} telemetry;

int open_telemetry(telemetry *log, const char *path, const char *run);
void describe(void);
int record_start(telemetry *log, uint64_t updates);
int record_probe(telemetry *log, const char *stage, double loss, uint64_t launches);
int record_step(telemetry *log, const step_record *step);
int record_saved(telemetry *log, const checkpoint *made, uint64_t updates);
int close_telemetry(telemetry *log);

#endif
