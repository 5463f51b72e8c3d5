/* The workers of pool.h, as threads of OpenMP. Without OpenMP the caller does every task. */
#ifdef _OPENMP
#include <omp.h>
#include <stdatomic.h>

/* A worker starts with its own consecutive tasks, whose rows it had in the launch before. */
static void share_tasks(int threads, int64_t count, presk_task run, void *context) {
    _Atomic int64_t next[threads][8]; /* A cache line for each share. */
    for (int k = 0; k < threads; k++) atomic_init(next[k], count * k / threads);
#pragma omp parallel num_threads(threads)
    {
        int worker = omp_get_thread_num();
        uint64_t mode = presk_enter_float_mode();
        for (int k = 0; k < threads; k++) {
            int share = (worker + k) % threads;
            int64_t end = count * (share + 1) / threads, task;
            while (atomic_load(next[share]) < end && (task = atomic_fetch_add(next[share], 1)) < end)
                run(context, task, worker);
        }
        presk_leave_float_mode(mode);
    }
}
#endif

void presk_parallel_for(presk_team *team, int64_t count, presk_task run, void *context) {
#ifdef _OPENMP
    /* The team does not shrink to the count, since GCC's runtime would end the threads left out. */
    int threads = team->threads < omp_get_max_threads() ? (int)team->threads : omp_get_max_threads();
    if (threads > 1 && count > 1) {
        share_tasks(threads, count, run, context);
        return;
    }
#endif
    (void)team;
    for (int64_t task = 0; task < count; task++) run(context, task, 0);
}
