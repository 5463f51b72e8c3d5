/* Ending a run in the middle of a block.
 *
 * Workers look for an interrupt between blocks, but one block can take minutes: a sum over all pairs
 * to one number, a long iteration, a very deep product. Looking inside the kernels would slow them
 * all. So such a run is watched: it moves to a thread of its own, while the calling thread only asks
 * for interrupts. At one, it signals the workers, which jump out of their tasks. That is safe since
 * a task holds no lock and allocates nothing, and nobody reads what an interrupted run wrote. */
#ifndef PRESK_WATCH_H
#define PRESK_WATCH_H

#include <pthread.h>
#include <signal.h>

#include "host.h"

/* Ignored by default, so one that arrives late does no harm. It is handled only while a run ends. */
enum { PRESK_ABANDON_SIGNAL = SIGURG };

/* As presk_run. */
void presk_run_watched(const int64_t *table, int64_t words, char *const *bases, presk_team *team,
                       presk_clock clock);

/* Calls `deal`. In a watched run its tasks can be abandoned, but never `deal` itself. */
void presk_deal_safely(void (*deal)(presk_team *, int64_t, presk_task, void *), presk_team *team,
                       int64_t count, presk_task run, void *context);

/* From pool.c: as pthread_create, for a thread that takes no signal but PRESK_ABANDON_SIGNAL. */
int presk_start_thread(pthread_t *thread, void *(*start)(void *), void *argument);

/* From pool.c: sends that signal to each of the pool's threads. */
void presk_signal_pool(void);

#endif
