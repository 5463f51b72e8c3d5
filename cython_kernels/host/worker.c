/* What a worker needs of the machine, be it a thread of the pool or, in a C export, of OpenMP. */
#include "pool.h"

#include <sched.h>
#include <time.h>

enum { POLL_NANOSECONDS = 20000000 };

#if defined(__x86_64__)
#include <xmmintrin.h>
#define PAUSE _mm_pause()
uint64_t presk_enter_float_mode(void) {
    uint64_t mode = _mm_getcsr();
    _mm_setcsr(0x1F80);
    return mode;
}
void presk_leave_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
#define PAUSE __asm__ volatile("yield")
uint64_t presk_enter_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, xzr" : "=r"(mode));
    return mode;
}
void presk_leave_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#define PAUSE
uint64_t presk_enter_float_mode(void) { return 0; }
void presk_leave_float_mode(uint64_t mode) { (void)mode; }
#endif

int64_t presk_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

void presk_poll(presk_team *team) {
    if (!team->interrupted || team->stopped) return;
    int64_t now = presk_nanoseconds();
    if (team->next_poll && now >= team->next_poll) team->stopped = team->interrupted();
    if (now >= team->next_poll) team->next_poll = now + POLL_NANOSECONDS;
}

void presk_wait(int turn) {
    if (turn % 64 == 63) sched_yield(); /* With more threads than cores, let the busy ones run. */
    else PAUSE;
}
