/* Both workers run the same loop over the chain, each on its own rows. */
#include "chain.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { A, B };
enum { SPINS_BETWEEN_CHECKS = 1 << 16 };

#if defined(__x86_64__)
#define PAUSE __builtin_ia32_pause()
#elif defined(__aarch64__)
#define PAUSE __asm__ volatile("yield")
#else
#define PAUSE
#endif

/* Each way of meeting gives 0 if the other worker is gone. */

static int meet_asleep(int line) {
    char byte = 0;
    ssize_t moved;
    atomic_thread_fence(memory_order_release);
    while ((moved = write(line, &byte, 1)) < 0 && errno == EINTR) {}
    if (moved != 1) return 0;
    while ((moved = read(line, &byte, 1)) < 0 && errno == EINTR) {}
    atomic_thread_fence(memory_order_acquire);
    return moved == 1;
}

static int meet_spinning(presk_chain *chain, int worker, int line) {
    _Atomic int64_t *own = &chain->arrivals[worker].count, *other = &chain->arrivals[!worker].count;
    int64_t count = atomic_load_explicit(own, memory_order_relaxed) + 1;
    atomic_store_explicit(own, count, memory_order_release);
    for (int64_t spins = 1; atomic_load_explicit(other, memory_order_acquire) < count; spins++) {
        struct pollfd end = {line, POLLIN, 0};
        if (spins % SPINS_BETWEEN_CHECKS) PAUSE;
        else if (poll(&end, 1, 0) > 0 && end.revents & (POLLHUP | POLLERR)) return 0;
    }
    return 1;
}

static void multiply(presk_routine routine, char *workspace, const presk_weights *w, float *input,
                     float *output, int64_t first, int64_t end) {
    /* The right operand is an element's number in the weights that follow it. */
    char *operands[] = {(char *)output, (char *)input, (char *)(intptr_t)(first * w->depth), (char *)w};
    int64_t extents[] = {1, end - first, w->depth, 0};
    int64_t strides[][4] = {{0, 1, 0, 0}, {0, 0, 1, 0}, {0, w->depth, 1, 0}, {0}};
    routine(&(presk_call){.p = operands, .n = extents, .s = (int64_t *)strides, .rank = 3,
                          .flags = PRESK_RESTING | PRESK_F32 << PRESK_LEFT_BIT, .workspace = workspace});
}

static void first_rows(const presk_chain *chain, const presk_link *x) {
    if (!x->a_end) return;
    multiply(chain->a_routine, chain->a_workspace, x->weights, x->input, x->output, 0, x->a_end);
}

/* A routine starts at a panel's edge, so the panel that B shares with A is computed aside. */
static void last_rows(const presk_chain *chain, const presk_link *x) {
    int64_t first = x->b_start, rows = x->weights->columns, inside = first % PRESK_PANEL;
    if (inside && first < rows) {
        float panel[PRESK_PANEL];
        int64_t edge = first - inside, end = edge + PRESK_PANEL < rows ? edge + PRESK_PANEL : rows;
        multiply(chain->b_routine, chain->b_workspace, x->weights, x->b_input, panel, edge, end);
        memcpy(x->output + first, panel + inside, (end - first) * sizeof(float));
        first = end;
    }
    if (first == rows) return;
    multiply(chain->b_routine, chain->b_workspace, x->weights, x->b_input, x->output + first, first, rows);
}

static void stage(const presk_chain *chain, int64_t group) {
    for (const presk_link *x = chain->links; x < chain->links + PRESK_PRODUCTS; x++) {
        if (x->group == group && x->b_start < x->weights->columns)
            memcpy(x->b_input, x->input, x->weights->depth * sizeof(float));
    }
}

static int run(presk_chain *chain, int worker, int line) {
    /* Once B has arrived for the last time, A may already be writing the next job. */
    const presk_chain job = *chain;
    for (int64_t layer = 0; layer < job.layers; layer++) {
        if (worker == B && job.copy_bytes) memcpy(job.copy_to, job.copy_from, job.copy_bytes);
        for (int k = 0; k < PRESK_PRODUCTS; k++) {
            const presk_link *x = job.links + k;
            if (worker == B && job.staged && (!k || x->group != x[-1].group)) stage(&job, x->group);
            if (worker == A) first_rows(&job, x);
            else last_rows(&job, x);
            int is_last = layer == job.layers - 1 && k == PRESK_PRODUCTS - 1;
            if (job.alone || !(x->meets || is_last)) continue;
            if (!(job.spins ? meet_spinning(chain, worker, line) : meet_asleep(line))) return 0;
        }
    }
    return 1;
}

/* Waking B takes a while, so the two line up before the clock starts. They meet again after that,
 * or else B could do its work unseen while A is held up. */
static int line_up(presk_chain *chain, int worker, int line) {
    return meet_asleep(line) && meet_spinning(chain, worker, line);
}

int64_t presk_lead(presk_chain *chain, int line) {
    struct timespec from, to;
    if (!chain->alone && !line_up(chain, A, line)) return -1;
    clock_gettime(CLOCK_MONOTONIC, &from);
    if (!chain->alone && !meet_spinning(chain, A, line)) return -1;
    if (!run(chain, A, line)) return -1;
    clock_gettime(CLOCK_MONOTONIC, &to);
    return (to.tv_sec - from.tv_sec) * INT64_C(1000000000) + to.tv_nsec - from.tv_nsec;
}

void presk_follow(presk_chain *chain, int line) {
    sigset_t all; /* An interrupt is for A, which then closes the line. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    while (line_up(chain, B, line) && meet_spinning(chain, B, line) && run(chain, B, line)) {}
}

int presk_fork_follower(presk_chain *chain, int line, int leaders_line) {
    pid_t child = fork();
    if (child) return child;
    close(leaders_line);
    presk_follow(chain, line);
    _exit(0);
}
