/* A persistent pool of POSIX threads, which spin briefly between jobs and then sleep. */
#include "shares.h"
#include "watch.h"

#include <stddef.h>

enum { SPIN_NANOSECONDS = 1000000 };

static job_board board;
static _Atomic int sleepers;
static pthread_t members[PRESK_MAX_THREADS];
static _Atomic int64_t started = 1;
static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER, bed = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_clock = PTHREAD_COND_INITIALIZER;

static void *serve(void *argument) {
    int64_t worker = (intptr_t)argument;
    presk_enter_float_mode();
    for (uint64_t seen = 0;;) {
        int64_t bedtime = presk_nanoseconds() + SPIN_NANOSECONDS;
        for (int turn = 0; atomic_load(&board.announced) == seen; turn++) {
            presk_wait(turn);
            if (turn % 64 || presk_nanoseconds() < bedtime) continue;
            pthread_mutex_lock(&bed);
            atomic_fetch_add(&sleepers, 1);
            while (atomic_load(&board.announced) == seen) pthread_cond_wait(&alarm_clock, &bed);
            atomic_fetch_sub(&sleepers, 1);
            pthread_mutex_unlock(&bed);
        }
        seen = atomic_load(&board.announced);
        work(&board, worker, seen);
    }
    return NULL;
}

/* A forked child has none of its parent's threads. */
static void forget_threads(void) {
    started = 1;
    atomic_store(&sleepers, 0);
    for (int k = 0; k < PRESK_MAX_THREADS; k++) atomic_store(&board.shares[k].word, 0);
    pthread_mutex_init(&in_use, NULL);
    pthread_mutex_init(&bed, NULL);
    pthread_cond_init(&alarm_clock, NULL);
}

/* At load, so that no fork comes between the first use of a lock and this. */
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}

int presk_start_thread(pthread_t *thread, void *(*start)(void *), void *argument) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, PRESK_ABANDON_SIGNAL);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(thread, NULL, start, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

/* If a thread cannot start, the others take its share. */
static void start_threads(int64_t threads) {
    for (; started < threads; started++) {
        if (presk_start_thread(&members[started], serve, (void *)(intptr_t)started)) break;
        pthread_detach(members[started]);
    }
}

void presk_signal_pool(void) {
    for (int64_t k = 1; k < started; k++) pthread_kill(members[k], PRESK_ABANDON_SIGNAL);
}

static void wake_sleepers(void) {
    if (!atomic_load(&sleepers)) return;
    pthread_mutex_lock(&bed);
    pthread_cond_broadcast(&alarm_clock);
    pthread_mutex_unlock(&bed);
}

static void deal(presk_team *team, int64_t count, presk_task run, void *context) {
    int64_t threads = team->threads < count ? team->threads : count;
    /* While another call has the pool, this one runs alone. */
    if (threads <= 1 || pthread_mutex_trylock(&in_use)) {
        for (int64_t task = 0; task < count && !team->stopped; task++) {
            run(context, task, 0);
            presk_poll(team);
        }
        return;
    }
    if (started < threads) start_threads(threads);
    share_out(&board, team, threads, count, run, context, wake_sleepers);
    pthread_mutex_unlock(&in_use);
}

void presk_parallel_for(presk_team *team, int64_t count, presk_task run, void *context) {
    presk_deal_safely(deal, team, count, run, context);
}
