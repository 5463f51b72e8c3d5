#include "watch.h"

#include <setjmp.h>
#include <stddef.h>
#include <time.h>

enum { WATCH_NANOSECONDS = 20000000, SECOND = 1000000000 };

typedef struct {
    presk_team *team;
    presk_task run;
    void *context;
} job;

/* Where a thread goes on when it abandons its task. */
typedef struct {
    sigjmp_buf place;
    const presk_team *team;
} way_out;

/* Each thread's way out, or NULL. A handler may not read a _Thread_local, which can allocate. */
static pthread_key_t current;

__attribute__((constructor)) static void make_key(void) { pthread_key_create(&current, NULL); }

static void abandon(int number) {
    way_out *out = pthread_getspecific(current);
    (void)number;
    if (out && out->team->stopped) siglongjmp(out->place, 1);
}

static void run_or_abandon(void *context, int64_t task, int64_t worker) {
    const job *given = context;
    way_out out;
    out.team = given->team;
    if (sigsetjmp(out.place, 0)) {
        presk_enter_float_mode();
    } else {
        pthread_setspecific(current, &out);
        given->run(given->context, task, worker);
    }
    pthread_setspecific(current, NULL);
}

void presk_deal_safely(void (*deal)(presk_team *, int64_t, presk_task, void *), presk_team *team,
                       int64_t count, presk_task run, void *context) {
    way_out *around = pthread_getspecific(current);
    if (!around) {
        deal(team, count, run, context);
        return;
    }
    pthread_setspecific(current, NULL);
    deal(team, count, run_or_abandon, &(job){team, run, context});
    pthread_setspecific(current, around);
}

typedef struct {
    const int64_t *table;
    int64_t words;
    char *const *bases;
    presk_team *team;
    presk_clock clock;
    int has_ended;
    pthread_mutex_t lock;
    pthread_cond_t ended;
} watched_run;

static void run_table(void *context, int64_t task, int64_t worker) {
    const watched_run *run = context;
    (void)task, (void)worker;
    presk_run(run->table, run->words, run->bases, run->team, run->clock);
}

static void *be_first_worker(void *argument) {
    watched_run *run = argument;
    run_or_abandon(&(job){run->team, run_table, run}, 0, 0);
    pthread_mutex_lock(&run->lock);
    run->has_ended = 1;
    pthread_cond_signal(&run->ended);
    pthread_mutex_unlock(&run->lock);
    return NULL;
}

static int ends_soon(watched_run *run) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += WATCH_NANOSECONDS;
    until.tv_sec += until.tv_nsec / SECOND, until.tv_nsec %= SECOND;
    pthread_mutex_lock(&run->lock);
    if (!run->has_ended) pthread_cond_timedwait(&run->ended, &run->lock, &until);
    int has_ended = run->has_ended;
    pthread_mutex_unlock(&run->lock);
    return has_ended;
}

/* A worker that is between two tasks ignores the signal, so it is sent until all have stopped. */
static void end_early(watched_run *run, pthread_t first_worker) {
    /* The handler does not return, so the signal must not be blocked while it runs. */
    struct sigaction ours = {.sa_handler = abandon, .sa_flags = SA_NODEFER | SA_RESTART}, before;
    sigemptyset(&ours.sa_mask);
    sigaction(PRESK_ABANDON_SIGNAL, &ours, &before);
    do {
        pthread_kill(first_worker, PRESK_ABANDON_SIGNAL);
        presk_signal_pool();
    } while (!ends_soon(run));
    sigaction(PRESK_ABANDON_SIGNAL, &before, NULL);
}

void presk_run_watched(const int64_t *table, int64_t words, char *const *bases, presk_team *team,
                       presk_clock clock) {
    watched_run run = {table, words, bases, team, clock, 0, PTHREAD_MUTEX_INITIALIZER,
                       PTHREAD_COND_INITIALIZER};
    int (*interrupted)(void) = team->interrupted;
    pthread_t first_worker;
    team->interrupted = NULL;
    if (presk_start_thread(&first_worker, be_first_worker, &run)) {
        team->interrupted = interrupted;
        presk_run(table, words, bases, team, clock);
        return;
    }
    while (!team->stopped && !ends_soon(&run)) team->stopped = interrupted();
    if (team->stopped) end_early(&run, first_worker);
    pthread_join(first_worker, NULL);
    pthread_cond_destroy(&run.ended);
    pthread_mutex_destroy(&run.lock);
}
