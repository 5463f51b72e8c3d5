#include "host.h"

#include <stdatomic.h>
#include <stddef.h>
#include <string.h>

#include "sums.h"

typedef struct {
    char *const *bases;
    presk_team *team;
    presk_clock clock;
    int64_t depth, iteration[PRESK_MAX_DEPTH];
} program_state;

typedef struct {
    const program_state *program;
    const presk_launch *launch;
    const int64_t *extents, *steps;
    presk_team *inner;  /* The team that each product gets, when the workers work within. */
    int64_t in_order;   /* Blocks that make one task. */
    int64_t empty;      /* Whether a sequential axis has no position, so that no row exists. */
    int64_t *previous;  /* For each worker, the outer position of its last block, plus 1. */
    _Atomic int64_t *turns; /* The next block to hand out, and then that of each step in turn. */
} launch_state;

typedef struct {
    int64_t position[PRESK_MAX_RANK], first, end, worker;
} block_state;

/* A step that sums block after block has a stack that outlives them: worker 0's, if all take turns. */
static void run_long_sum(const launch_state *state, const presk_step *step, const block_state *block,
                         long_sum *sum, int64_t *n) {
    const presk_team *team = state->program->team;
    int64_t strides[step->operands * (step->rank + 1)], position = 0;
    memcpy(sum->strides = strides, sum->call.s, sizeof strides);
    sum->stack = team->memory + (step->in_turn ? 0 : block->worker) * team->bytes + PRESK_WORKSPACE + sum->cut->stack;
    if (sum->cut->outer < 0) {
        sum_whole(sum, n);
        return;
    }
    for (int64_t axis = sum->cut->outer; axis < state->launch->outer; axis++)
        position = position * state->extents[axis] + block->position[axis];
    sum_block(sum, position * state->launch->rows + block->first);
}

typedef struct {
    const presk_step *step;
    const presk_call *call;
    const int64_t *sizes;
} shared_rows;

static void run_rows(void *context, int64_t task, int64_t worker) {
    const shared_rows *shared = context;
    presk_call call = *shared->call;
    int64_t row = shared->step->row, tasks = call.team->threads, n[call.rank + 1];
    int64_t first = call.n[row] * task / tasks, end = call.n[row] * (task + 1) / tasks;
    char *p[shared->step->operands];
    memcpy(n, call.n, sizeof n);
    n[row] = end - first;
    for (int64_t k = 0; k < shared->step->operands; k++)
        p[k] = (char *)((intptr_t)call.p[k] + first * call.s[k * (call.rank + 1) + row] * shared->sizes[k]);
    call.p = p, call.n = n, call.workspace = call.team->memory + worker * call.team->bytes, call.team = NULL;
    if (first < end) ((presk_routine)(intptr_t)shared->step->routine)(&call);
}

static void run_step(const launch_state *state, const presk_step *step, const block_state *block,
                     presk_team *team) {
    const program_state *program = state->program;
    int64_t rank = step->rank, outer = state->launch->outer, n[PRESK_MAX_RANK], skipped = 0;
    const int64_t *extents = (const int64_t *)(step + 1), *strides = extents + rank + 1;
    const int64_t *words = strides + step->operands * (rank + 1);
    char *own = program->team->memory + block->worker * program->team->bytes;
    char *p[PRESK_MAX_OPERANDS];
    int64_t sizes[PRESK_MAX_OPERANDS];

    for (int64_t axis = 0; axis <= rank; axis++) n[axis] = extents[axis];
    if (step->row >= 0) n[step->row] = block->end - block->first;
    if (step->clip >= 0) {
        int64_t diagonal = (block->end + PRESK_CLIP_UNIT - 1) / PRESK_CLIP_UNIT * PRESK_CLIP_UNIT;
        if (diagonal > n[step->clip]) diagonal = n[step->clip];
        if (step->tail) skipped = diagonal;
        n[step->clip] = step->tail ? n[step->clip] - diagonal : diagonal;
    }
    for (int64_t k = 0; k < step->operands; k++) {
        const presk_pointer *pointer = (const presk_pointer *)words;
        int64_t offset = pointer->offset + block->first * pointer->per_row;
        words = (const int64_t *)(pointer + 1);
        for (int64_t d = 0; d < program->depth; d++) offset += program->iteration[d] * *words++;
        for (int64_t axis = 0; axis < outer; axis++) offset += block->position[axis] * *words++;
        if (skipped) offset += skipped * strides[k * (rank + 1) + step->clip] * pointer->size;
        char *base = pointer->base == PRESK_SCRATCH ? own + PRESK_WORKSPACE
                                                    : program->bases[pointer->base];
        p[k] = (char *)((intptr_t)base + offset), sizes[k] = pointer->size;
    }
    presk_call call = {p, n, strides, rank, step->flags, own, team, 0};
    presk_routine routine = (presk_routine)(intptr_t)step->routine;
    if (step->cut) {
        long_sum sum = {.cut = (const presk_cut *)words, .routine = routine, .call = call,
                        .operands = step->operands, .sizes = sizes, .whole = extents};
        if (find_pieces(&sum)) {
            run_long_sum(state, step, block, &sum, n);
            return;
        }
    }
    if (step->flags >> PRESK_SHARED_BIT) presk_parallel_for(team, team->threads, run_rows, &(shared_rows){step, &call, sizes});
    else routine(&call);
}

static void time_step(const launch_state *state, const presk_step *step, const block_state *block,
                      presk_team *team, int64_t position) {
    const presk_clock *clock = &state->program->clock;
    if (!clock->steps) {
        run_step(state, step, block, team);
        return;
    }
    int64_t start = presk_nanoseconds();
    run_step(state, step, block, team);
    int64_t row = block->worker * clock->per_worker + state->launch->number * clock->per_launch;
    clock->steps[row + position] += presk_nanoseconds() - start;
}

static void run_block(const launch_state *state, int64_t number, int64_t worker) {
    const presk_launch *launch = state->launch;
    int64_t units = (launch->rows + launch->unit - 1) / launch->unit;
    int64_t which = number % launch->blocks, flat = number / launch->blocks;
    int64_t whole = units / launch->blocks, extra = units % launch->blocks;
    block_state block;
    block.worker = worker;
    block.first = (which * whole + (which < extra ? which : extra)) * launch->unit;
    block.end = block.first + (whole + (which < extra)) * launch->unit;
    if (launch->split >= 0) {
        block.first = units * which / launch->blocks * launch->unit;
        block.end = units * (which + 1) / launch->blocks * launch->unit;
    }
    if (block.end > launch->rows) block.end = launch->rows;
    if (state->empty) block.end = 0;
    if (block.first > block.end) block.first = block.end;

    /* `same` counts the leading outer axes whose positions are those of the worker's last block. */
    int64_t *previous = state->previous + 8 * worker, last = *previous - 1, same = launch->outer;
    if (*previous != flat + 1) *previous = flat + 1;
    for (int64_t axis = launch->outer - 1, rest = flat; axis >= 0; axis--) {
        int64_t extent = state->extents[axis] ? state->extents[axis] : 1;
        block.position[axis] = rest % extent;
        if (last >= 0 && last % extent != rest % extent) same = axis;
        rest /= extent, last = last < 0 ? last : last / extent;
    }
    if (last < 0) same = -1;

    const int64_t *words = state->steps;
    for (int64_t k = 0; k < launch->steps; k++, words += words[0]) {
        const presk_step *step = (const presk_step *)words;
        if (step->once == 0 ? number > 0 : step->once > 0 && same >= step->once) continue;
        _Atomic int64_t *turn = step->in_turn ? &state->turns[8 * (k + 1)] : NULL;
        for (int spin = 0; turn && atomic_load(turn) != number; spin++) presk_wait(spin);
        time_step(state, step, &block, state->inner, launch->prelude + k);
        if (turn) atomic_store(turn, number + 1);
    }
}

static void run_task(void *context, int64_t task, int64_t worker) {
    const launch_state *state = context;
    presk_team *team = state->program->team;
    for (int64_t k = 0; k < state->in_order && !team->stopped; k++) {
        if (k && worker == 0) presk_poll(team);
        run_block(state, task * state->in_order + k, worker);
    }
}

/* Blocks are handed out in order and always finished, so a step never waits for one not begun. */
static void run_in_turns(void *context, int64_t task, int64_t worker) {
    const launch_state *state = context;
    presk_team *team = state->program->team;
    (void)task;
    for (int64_t next; !team->stopped && (next = atomic_fetch_add(state->turns, 1)) < state->in_order;) {
        run_block(state, next, worker);
        if (worker == 0) presk_poll(team);
    }
}

/* Of n iterations of a stated split, task t of p takes those from n t / p up to n (t + 1) / p. */
static void run_share(void *context, int64_t task, int64_t worker) {
    const launch_state *state = context;
    const presk_launch *launch = state->launch;
    presk_team *team = state->program->team;
    int64_t around = 1, n = 1, inside = 1;
    for (int64_t axis = 0; axis <= launch->outer; axis++) {
        int64_t extent = axis < launch->outer ? state->extents[axis] : launch->blocks;
        *(axis < launch->split ? &around : axis > launch->split ? &inside : &n) *= extent;
    }
    int64_t first = n * task / launch->threads * inside, end = n * (task + 1) / launch->threads * inside;
    for (int64_t position = 0; position < around; position++) {
        for (int64_t k = first; k < end && !team->stopped; k++) {
            run_block(state, position * n * inside + k, worker);
            if (worker == 0) presk_poll(team);
        }
    }
}

static void run_launch(const program_state *program, const presk_launch *launch) {
    presk_team *team = program->team;
    const int64_t *extents = (const int64_t *)(launch + 1);
    int64_t previous[8 * launch->threads], tasks = 1; /* A cache line for each worker. */
    launch_state state = {program, launch, extents, extents + launch->outer, NULL, 1, 0, previous, NULL};
    memset(previous, 0, sizeof previous);
    team->threads = launch->threads;

    block_state origin;
    memset(origin.position, 0, (size_t)launch->outer * sizeof(int64_t));
    origin.first = origin.end = origin.worker = 0;
    for (int64_t k = 0; k < launch->prelude; k++, state.steps += state.steps[0])
        time_step(&state, (const presk_step *)state.steps, &origin, team, k);

    for (int64_t axis = 0; axis <= launch->outer; axis++) {
        int64_t extent = axis < launch->outer ? extents[axis] : launch->blocks;
        if (axis + launch->sequential <= launch->outer) tasks *= extent;
        else if (extent) state.in_order *= extent;
        else state.empty = 1;
    }
    _Atomic int64_t turns[8 * (launch->steps + 1)];
    for (int64_t k = 0; launch->in_turns && k <= launch->steps; k++) atomic_init(&turns[8 * k], 0);
    state.turns = turns;
    if (launch->split >= 0) {
        presk_parallel_for(team, launch->threads, run_share, &state);
    } else if (launch->within) {
        state.inner = team;
        for (int64_t task = 0; task < tasks && !team->stopped; task++) run_task(&state, task, 0);
    } else if (launch->in_turns) {
        presk_parallel_for(team, launch->threads, run_in_turns, &state);
    } else {
        presk_parallel_for(team, tasks, run_task, &state);
    }
}

static void run_records(program_state *program, const int64_t *words, const int64_t *end) {
    for (; words < end && !program->team->stopped; words += words[0]) {
        if (words[1] == PRESK_LAUNCH) {
            const presk_launch *launch = (const presk_launch *)words;
            int64_t *times = program->clock.launches, start = times ? presk_nanoseconds() : 0;
            run_launch(program, launch);
            if (times) times[launch->number] += presk_nanoseconds() - start;
            continue;
        }
        const presk_repeat *repeat = (const presk_repeat *)words;
        int64_t *iteration = &program->iteration[program->depth++];
        for (int64_t k = 0; k < repeat->count; k++) {
            *iteration = repeat->reverse ? repeat->count - 1 - k : k;
            run_records(program, (const int64_t *)(repeat + 1), words + words[0]);
        }
        program->depth--;
    }
}

void presk_run(const int64_t *table, int64_t words, char *const *bases, presk_team *team,
               presk_clock clock) {
    program_state program;
    program.bases = bases, program.team = team, program.clock = clock;
    program.depth = 0;
    uint64_t mode = presk_enter_float_mode();
    run_records(&program, table, table + words);
    presk_leave_float_mode(mode);
}

extern const presk_routines presk_baseline, presk_avx2, presk_avx512;

const presk_routines *presk_routines_for(const char *name) {
#if defined(__x86_64__)
    int has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (!strcmp(name, "avx2") && has_avx2) return &presk_avx2;
    if (!strcmp(name, "avx512") && __builtin_cpu_supports("avx512f")) return &presk_avx512;
#endif
    return strcmp(name, "baseline") ? NULL : &presk_baseline;
}
