/* How workers share the tasks of one job after another, whichever threads they are. */
#ifndef PRESK_SHARES_H
#define PRESK_SHARES_H

#include <stdatomic.h>

#include "pool.h"

enum { TASK_BITS = 26 };
#define TASK_MASK ((UINT64_C(1) << TASK_BITS) - 1)

/* A share is one word: the job's threads, its first task, and its end. So a worker that wakes late
 * either takes nothing, or takes a task of the job that is running, which cannot end before it. */
typedef struct {
    presk_team *team;
    presk_task run;
    void *context;
    int64_t first;
    _Alignas(64) _Atomic int64_t unfinished;
    _Alignas(64) _Atomic uint64_t announced; /* A count of jobs, above the last one's threads. */
    struct {
        _Alignas(64) _Atomic uint64_t word;
    } shares[PRESK_MAX_THREADS];
} job_board;

/* A task from the front of one's own share or the back of another's, or -1. */
static int64_t take(job_board *board, int64_t owner, int64_t worker) {
    uint64_t word = atomic_load(&board->shares[owner].word);
    for (;;) {
        int64_t end = word & TASK_MASK, first = word >> TASK_BITS & TASK_MASK;
        if (first >= end || worker >= (int64_t)(word >> 2 * TASK_BITS)) return -1;
        uint64_t rest = owner == worker ? word + (TASK_MASK + 1) : word - 1;
        if (atomic_compare_exchange_weak(&board->shares[owner].word, &word, rest))
            return owner == worker ? first : end - 1;
    }
}

/* Takes tasks until none is left. `announced` is what the worker last read there. */
static void work(job_board *board, int64_t worker, uint64_t announced) {
    int64_t done = 0, threads = announced & 0xFFFF;
    for (int64_t k = 0; k < threads; k++) {
        for (int64_t task; (task = take(board, (worker + k) % threads, worker)) >= 0; done++) {
            if (!board->team->stopped) board->run(board->context, board->first + task, worker);
            if (worker == 0) presk_poll(board->team);
        }
    }
    if (done) atomic_fetch_sub(&board->unfinished, done);
}

static uint64_t announce(job_board *board, int64_t threads) {
    uint64_t announced = ((atomic_load(&board->announced) >> 16) + 1) << 16 | (uint64_t)threads;
    atomic_store(&board->announced, announced);
    return announced;
}

/* Worker 0 runs a job. It waits for the tasks that others have begun, and never for a worker. */
static void share_out(job_board *board, presk_team *team, int64_t threads, int64_t count,
                      presk_task run, void *context, void (*wake)(void)) {
    board->team = team, board->run = run, board->context = context;
    for (board->first = 0; board->first < count; board->first += TASK_MASK) {
        uint64_t rest = count - board->first, part = rest < TASK_MASK ? rest : TASK_MASK;
        atomic_store(&board->unfinished, part);
        for (int64_t k = 0; k < threads; k++) {
            uint64_t first = part * k / threads, end = part * (k + 1) / threads;
            atomic_store(&board->shares[k].word, (uint64_t)threads << 2 * TASK_BITS | first << TASK_BITS | end);
        }
        uint64_t announced = announce(board, threads);
        if (wake) wake();
        work(board, 0, announced);
        for (int turn = 0; atomic_load(&board->unfinished); turn = (turn + 1) % 1024) {
            presk_wait(turn);
            if (turn == 1023) presk_poll(team);
        }
    }
}

#endif
