/* A persistent pool of POSIX threads, which spin briefly between jobs and then sleep. */
#include "pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

enum { SPIN_NANOSECONDS = 1000000, TASK_BITS = 26 };
#define TASK_MASK ((UINT64_C(1) << TASK_BITS) - 1)

/* A share is one word: the job's threads, its first task, and its end. So a worker that wakes late
 * either takes nothing, or takes a task of the job that is running, which cannot end before it. */
static struct {
    _Alignas(64) _Atomic uint64_t word;
} shares[PRESK_MAX_THREADS];

static struct {
    presk_team *team;
    presk_task run;
    void *context;
    int64_t first;
} job;

static _Alignas(64) _Atomic int64_t unfinished;
static _Alignas(64) _Atomic uint64_t announced; /* A count of jobs, above the last one's threads. */
static _Atomic int sleepers;
static int64_t started = 1;
static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER, bed = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_clock = PTHREAD_COND_INITIALIZER;
static pthread_once_t registered = PTHREAD_ONCE_INIT;

/* A task from the front of one's own share or the back of another's, or -1. */
static int64_t take(int64_t owner, int64_t worker) {
    uint64_t word = atomic_load(&shares[owner].word);
    for (;;) {
        int64_t end = word & TASK_MASK, first = word >> TASK_BITS & TASK_MASK;
        if (first >= end || worker >= (int64_t)(word >> 2 * TASK_BITS)) return -1;
        uint64_t rest = owner == worker ? word + (TASK_MASK + 1) : word - 1;
        if (atomic_compare_exchange_weak(&shares[owner].word, &word, rest))
            return owner == worker ? first : end - 1;
    }
}

static void work(int64_t worker, int64_t threads) {
    int64_t done = 0;
    for (int64_t k = 0; k < threads; k++) {
        for (int64_t task; (task = take((worker + k) % threads, worker)) >= 0; done++) {
            if (!job.team->stopped) job.run(job.context, job.first + task, worker);
            if (worker == 0) presk_poll(job.team);
        }
    }
    if (done) atomic_fetch_sub(&unfinished, done);
}

static void *serve(void *argument) {
    int64_t worker = (intptr_t)argument;
    presk_enter_float_mode();
    for (uint64_t seen = 0;;) {
        int64_t bedtime = presk_nanoseconds() + SPIN_NANOSECONDS;
        for (int turn = 0; atomic_load(&announced) == seen; turn++) {
            presk_wait(turn);
            if (turn % 64 || presk_nanoseconds() < bedtime) continue;
            pthread_mutex_lock(&bed);
            atomic_fetch_add(&sleepers, 1);
            while (atomic_load(&announced) == seen) pthread_cond_wait(&alarm_clock, &bed);
            atomic_fetch_sub(&sleepers, 1);
            pthread_mutex_unlock(&bed);
        }
        seen = atomic_load(&announced);
        work(worker, seen & 0xFFFF);
    }
    return NULL;
}

/* A forked child has none of its parent's threads. */
static void forget_threads(void) {
    started = 1;
    atomic_store(&sleepers, 0);
    for (int k = 0; k < PRESK_MAX_THREADS; k++) atomic_store(&shares[k].word, 0);
    pthread_mutex_init(&in_use, NULL);
    pthread_mutex_init(&bed, NULL);
    pthread_cond_init(&alarm_clock, NULL);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_threads); }

/* If a thread cannot start, the others take its share. Signals stay with the calling thread. */
static void start_threads(int64_t threads) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread; started < threads; started++) {
        if (pthread_create(&thread, NULL, serve, (void *)(intptr_t)started)) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void share_out(int64_t threads, int64_t count) {
    atomic_store(&unfinished, count);
    for (int64_t k = 0; k < threads; k++) {
        uint64_t first = count * k / threads, end = count * (k + 1) / threads;
        atomic_store(&shares[k].word, (uint64_t)threads << 2 * TASK_BITS | first << TASK_BITS | end);
    }
    atomic_store(&announced, ((atomic_load(&announced) >> 16) + 1) << 16 | threads);
    if (atomic_load(&sleepers)) {
        pthread_mutex_lock(&bed);
        pthread_cond_broadcast(&alarm_clock);
        pthread_mutex_unlock(&bed);
    }
    work(0, threads);
    for (int turn = 0; atomic_load(&unfinished); turn++) {
        presk_wait(turn);
        if (turn % 1024 == 1023) presk_poll(job.team);
    }
}

void presk_parallel_for(presk_team *team, int64_t count, presk_task run, void *context) {
    int64_t threads = team->threads < count ? team->threads : count;
    if (threads > 1) pthread_once(&registered, watch_forks);
    /* While another call has the pool, this one runs alone. */
    if (threads <= 1 || pthread_mutex_trylock(&in_use)) {
        for (int64_t task = 0; task < count && !team->stopped; task++) {
            run(context, task, 0);
            presk_poll(team);
        }
        return;
    }
    if (started < threads) start_threads(threads);
    job.team = team, job.run = run, job.context = context;
    for (job.first = 0; job.first < count; job.first += TASK_MASK) {
        int64_t rest = count - job.first;
        share_out(threads, rest < (int64_t)TASK_MASK ? rest : (int64_t)TASK_MASK);
    }
    pthread_mutex_unlock(&in_use);
}
