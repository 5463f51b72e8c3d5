/* The only code that knows about threads. */
#ifndef PRESK_POOL_H
#define PRESK_POOL_H

#include "call.h"

enum { PRESK_MAX_THREADS = 1024 };

/* The workers of one call. Worker w owns `bytes` of `memory` from w * bytes on, a product's
 * workspace first. The calling thread asks `interrupted` now and then, and sets `stopped`. */
struct presk_team {
    int64_t threads;
    char *memory;
    int64_t bytes;
    int (*interrupted)(void);
    int64_t next_poll;
    volatile int stopped;
};

typedef void (*presk_task)(void *context, int64_t task, int64_t worker);

/* Runs tasks 0 to count - 1 on the team, and returns when all have ended. A worker starts with
 * its own share of consecutive tasks, and then takes from the ends of the others'. */
void presk_parallel_for(presk_team *team, int64_t count, presk_task run, void *context);

/* For a task that is long, on worker 0. */
void presk_poll(presk_team *team);

/* One turn of a loop that waits for another worker. */
void presk_wait(int turn);

/* Rounding to nearest, with subnormals kept. Returns the mode to restore. */
uint64_t presk_enter_float_mode(void);
void presk_leave_float_mode(uint64_t mode);

int64_t presk_nanoseconds(void);

#endif
