/* Runs a host program: a table of 64-bit words, which presk/backends/cpu/table.py writes.
 *
 * The table is a sequence of records, each starting with its own length in words.
 *
 *   repeat:  presk_repeat, then the records of its body
 *   launch:  presk_launch, the outer extents, the steps of the prelude, the steps
 *   step:    presk_step, rank + 1 extents, rank + 1 strides for each operand, then for each operand
 *            a presk_pointer, its bytes per iteration of each repeat around it, and its bytes per
 *            position of each outer axis; last, if its sum is long, a presk_cut
 */
#ifndef PRESK_HOST_H
#define PRESK_HOST_H

#include "pool.h"

enum { PRESK_LAUNCH, PRESK_REPEAT };
enum { PRESK_COUNTER, PRESK_SCRATCH }; /* The bases that the caller does not supply. */
enum { PRESK_MAX_OPERANDS = 320, PRESK_MAX_DEPTH = 64, PRESK_CLIP_UNIT = 16 };

typedef struct {
    int64_t words, kind, count, reverse;
} presk_repeat;

/* `split` is the axis that a plan deals out to the workers, the blocks being the last, or -1. */
typedef struct {
    int64_t words, kind, number, threads, within, prelude, steps;
    int64_t rows, blocks, unit, sequential, in_turns, split, outer;
} presk_launch;

/* `row`, `clip` and `once` are -1 where they do not apply. `cut` is whether a presk_cut follows. */
typedef struct {
    int64_t words, routine, flags, rank, operands, row, clip, once, tail, in_turn, cut;
} presk_step;

typedef struct {
    int64_t base, size, offset, per_row;
} presk_pointer;

/* A sum in pieces of at most `limit` terms. Their `stack` is at this offset in a worker's scratch,
 * with entries of so many `outputs`. So many `tasks` share the pieces, or 0. `coarse` has a bit for
 * each axis that lies in panels or tiles. A step that resumes also sums along the launch's axes from
 * `outer` on, which is otherwise -1. The sum's `lengths` follow, and then the step's `summed` axes.
 * Its first operands are so many `results`, of one type and with the same strides. */
typedef struct {
    int64_t limit, stack, outputs, tasks, coarse, outer, results, lengths, summed;
} presk_cut;

/* Where nanoseconds are added up. Either array may be NULL. `launches` goes by a launch's number,
 * and `steps` by the worker, that number, and the step's position, the prelude's coming first. */
typedef struct {
    int64_t *launches, *steps;
    int64_t per_worker, per_launch;
} presk_clock;

void presk_run(const int64_t *table, int64_t words, char *const *bases, presk_team *team,
               presk_clock clock);

/* The prebuilt routines for one instruction set. */
typedef struct {
    presk_routine product_f64, product_f32, pack_f64, pack_f32, grouped_f64, grouped_f32, emulated_f32;
    presk_routine dots_f32;
    presk_routine windowed_f64, windowed_f32, collected_f32;
    double (*peak)(int64_t rounds); /* Runs nothing but fused multiply-adds, and counts them. */
} presk_routines;

/* NULL unless the name is "baseline", or "avx2" or "avx512" on a machine that has it. */
const presk_routines *presk_routines_for(const char *name);

#endif
