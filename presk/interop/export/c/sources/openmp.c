/* The workers of pool.h, as threads of OpenMP. Without OpenMP the caller does every task.
 *
 * One parallel region lasts for a whole call. A region for each launch would wait for every thread
 * each time, which is several times slower on a machine that has other work. */
#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_max_threads() 1
#define omp_get_num_threads() 1
#define omp_get_thread_num() 0
#endif

#include "shares.h"
#include "quota.c"

struct presk_region {
    job_board board;
    int threads; /* 0 between regions. */
};

static _Thread_local presk_region own_region;

presk_region *presk_begin_region(int threads) {
    atomic_store(&own_region.board.announced, 0);
    static _Thread_local int quota;
    if (!quota) quota = getenv("OMP_NUM_THREADS") ? PRESK_MAX_THREADS : core_quota();
    if (threads > quota) threads = quota;
    own_region.threads = threads < omp_get_max_threads() ? threads : omp_get_max_threads();
    return &own_region;
}

int presk_region_threads(const presk_region *region) { return region->threads; }

int presk_leads(presk_region *region) {
    if (region == &own_region) {
        region->threads = omp_get_num_threads();
        return 1;
    }
    uint64_t mode = presk_enter_float_mode(), seen = 0;
    do {
        for (int turn = 0; atomic_load(&region->board.announced) == seen; turn = (turn + 1) % 1024)
            presk_wait(turn);
        work(&region->board, omp_get_thread_num(), seen = atomic_load(&region->board.announced));
    } while (seen & 0xFFFF);
    presk_leave_float_mode(mode);
    return 0;
}

/* A job for no thread sends the others away. */
void presk_end_region(presk_region *region) { announce(&region->board, region->threads = 0); }

void presk_parallel_for(presk_team *team, int64_t count, presk_task run, void *context) {
    int64_t threads = team->threads < count ? team->threads : count;
    if (threads > own_region.threads) threads = own_region.threads;
    if (threads > 1) share_out(&own_region.board, team, threads, count, run, context, NULL);
    for (int64_t task = 0; threads <= 1 && task < count; task++) run(context, task, 0);
}
