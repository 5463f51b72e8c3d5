/* Long sums, in the order that presk/lowering/graph/summation.py defines: a step's routine sums one piece
 * of the terms at a time, and the pieces' sums are added in pairs, those in pairs, and so on.
 *
 * The sums that wait for a partner lie on a stack of dense copies of the outputs. Piece j is summed
 * at the height popcount(j), and each trailing one of j then adds the top to the entry below. */
#ifndef PRESK_SUMS_H
#define PRESK_SUMS_H

#include <string.h>

#include "host.h"

/* A `coarse` axis is only cut at multiples of this, which every panel and tile divides. */
enum { PRESK_COARSE_UNIT = 64 };

typedef struct {
    const presk_cut *cut;
    presk_routine routine;
    presk_call call;
    int64_t operands;
    const int64_t *sizes;  /* Of each operand's element, in bytes. */
    const int64_t *whole;  /* The step's extents, before any block or diagonal shortens them. */
    const int64_t *summed; /* Its summed axes, from the outermost. */
    int64_t line, piece, per_line, pieces;
    char *stack;
    /* Of the outputs at hand: their number, and the strides with those of a stack's entry first. */
    int64_t outputs, *strides;
    int64_t group; /* The pieces of a task, where workers share them. */
} long_sum;

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

/* Returns whether there is more than one piece. */
static int find_pieces(long_sum *sum) {
    const int64_t *lengths = (const int64_t *)(sum->cut + 1), limit = sum->cut->limit;
    int64_t terms = 1, whole = 1, axis = sum->cut->lengths - 1;
    for (int64_t k = 0; k <= axis; k++) terms *= lengths[k];
    if (terms <= limit) return 0;
    for (; whole * lengths[axis] <= limit; axis--) whole *= lengths[axis];
    sum->summed = lengths + sum->cut->lengths;
    sum->line = whole * lengths[axis], sum->piece = limit / whole * whole;
    sum->per_line = (sum->line + sum->piece - 1) / sum->piece;
    sum->pieces = terms / sum->line * sum->per_line;
    return 1;
}

/* The other axes that have several positions, from the one along which outputs lie closest. */
static int64_t list_kept(const long_sum *sum, const int64_t *n, int64_t *kept) {
    int64_t count = 0;
    for (int64_t axis = 0; axis < sum->call.rank; axis++) {
        int is_kept = n[axis] != 1;
        for (int64_t k = 0; k < sum->cut->summed; k++) is_kept &= sum->summed[k] != axis;
        if (!is_kept) continue;
        int64_t at = count++;
        for (; at > 0 && sum->call.s[kept[at - 1]] > sum->call.s[axis]; at--) kept[at] = kept[at - 1];
        kept[at] = axis;
    }
    return count;
}

/* An entry keeps the order of the output's axes, so a stride that was compiled as 1 stays 1. */
static void lay_out(long_sum *sum, const int64_t *n, const int64_t *kept, int64_t count) {
    sum->outputs = 1;
    size_t bytes = (size_t)(sum->call.rank + 1) * sizeof(int64_t);
    memcpy(sum->strides, sum->call.s, bytes);
    for (int64_t k = 0; k < count; k++) sum->strides[kept[k]] = sum->outputs, sum->outputs *= n[kept[k]];
    for (int64_t x = 1; x < sum->cut->results; x++) memcpy(sum->strides + x * (sum->call.rank + 1), sum->strides, bytes);
}

/* An entry has the outputs of one result after another's. */
static int64_t entry_bytes(const long_sum *sum) { return sum->cut->results * sum->outputs * sum->sizes[0]; }

static char *stack_entry(const long_sum *sum, char *stack, int64_t height) {
    return stack + height * entry_bytes(sum);
}

static void add_entry(const long_sum *sum, char *restrict to, const char *restrict from) {
    int64_t count = sum->cut->results * sum->outputs;
    if (sum->sizes[0] == 4) for (int64_t i = 0; i < count; i++) ((float *)to)[i] += ((const float *)from)[i];
    else for (int64_t i = 0; i < count; i++) ((double *)to)[i] += ((const double *)from)[i];
}

static int64_t height_of(int64_t piece) { return __builtin_popcountll((uint64_t)piece); }

/* After the last piece, the bottom entry has the whole sum. */
static void close_piece(const long_sum *sum, char *stack, int64_t piece, int is_last) {
    for (int64_t height = height_of(piece); height > 0 && (is_last || piece & 1); height--, piece >>= 1)
        add_entry(sum, stack_entry(sum, stack, height - 1), stack_entry(sum, stack, height));
}

/* Runs the routine on a range of the step's terms, which is a box of its summed axes. */
static void sum_range(const long_sum *sum, int64_t first, int64_t count, char *to, char *workspace,
                      presk_team *team) {
    int64_t rank = sum->call.rank, n[rank + 1], start = 0;
    char *p[sum->operands];
    memcpy(n, sum->call.n, sizeof n);
    memcpy(p, sum->call.p, sizeof p);
    for (int64_t x = 0; x < sum->cut->results; x++) p[x] = to + x * sum->outputs * sum->sizes[0];
    for (int64_t k = sum->cut->summed - 1; k >= 0; k--) {
        int64_t axis = sum->summed[k], extent = sum->whole[axis], length = count;
        start = first;
        if (k) start %= extent, first /= extent, length = lesser(count, extent), count /= length;
        n[axis] = start < n[axis] ? lesser(length, n[axis] - start) : 0;
        for (int64_t x = sum->cut->results; x < sum->operands; x++)
            p[x] = (char *)((intptr_t)p[x] + start * sum->call.s[x * (rank + 1) + axis] * sum->sizes[x]);
    }
    sum->routine(&(presk_call){p, n, sum->strides, rank, sum->call.flags, workspace, team, start});
}

/* `first` is a multiple of a power of two that is no smaller than the count. */
static void sum_pieces(const long_sum *sum, int64_t first, int64_t count, char *stack, char *workspace,
                       presk_team *team) {
    int64_t line = first / sum->per_line * sum->line, place = first % sum->per_line * sum->piece;
    for (int64_t k = 0; k < count; k++, place += sum->piece) {
        if (place >= sum->line) line += sum->line, place = 0;
        char *to = stack_entry(sum, stack, height_of(k));
        sum_range(sum, line + place, lesser(sum->piece, sum->line - place), to, workspace, team);
        close_piece(sum, stack, k, k == count - 1);
    }
}

/* Worker 0's first entries take the tasks' sums, and each worker's stack lies above as many. */
static void sum_group(void *context, int64_t task, int64_t worker) {
    const long_sum *sum = context;
    int64_t apart = worker * sum->call.team->bytes, first = task * sum->group;
    char *stack = stack_entry(sum, sum->stack + apart, sum->cut->tasks);
    sum_pieces(sum, first, lesser(sum->group, sum->pieces - first), stack, sum->call.workspace + apart, NULL);
    memcpy(stack_entry(sum, sum->stack, task), stack, (size_t)entry_bytes(sum));
}

static void share_pieces(long_sum *sum) {
    for (sum->group = 1; sum->group * sum->cut->tasks < sum->pieces;) sum->group *= 2;
    int64_t tasks = (sum->pieces + sum->group - 1) / sum->group;
    presk_parallel_for(sum->call.team, tasks, sum_group, sum);
    for (int64_t apart = 1; apart < tasks; apart *= 2)
        for (int64_t k = 0; k + apart < tasks; k += 2 * apart)
            add_entry(sum, stack_entry(sum, sum->stack, k), stack_entry(sum, sum->stack, k + apart));
}

/* Copies an entry to the outputs, and returns its end. */
static const char *deliver(const long_sum *sum, const int64_t *n, const int64_t *kept, int64_t count,
                           char *to, const char *from) {
    int64_t size = sum->sizes[0], axis = count ? kept[count - 1] : 0, length = count ? n[axis] : 1;
    if (!count || (count == 1 && sum->call.s[axis] == 1)) {
        memcpy(to, from, (size_t)(length * size));
        return from + length * size;
    }
    for (int64_t i = 0; i < length; i++)
        from = deliver(sum, n, kept, count - 1, to + i * sum->call.s[axis] * size, from);
    return from;
}

static void move_along(const long_sum *sum, int64_t axis, int64_t distance) {
    const int64_t *s = sum->call.s + axis;
    for (int64_t x = 0; x < sum->operands; x++, s += sum->call.rank + 1)
        sum->call.p[x] = (char *)((intptr_t)sum->call.p[x] + distance * *s * sum->sizes[x]);
}

/* A step that has all its terms. `n` is its call's extents, which are halved until the stack fits. */
static void sum_whole(long_sum *sum, int64_t *n) {
    int64_t kept[sum->call.rank], count = list_kept(sum, n, kept);
    lay_out(sum, n, kept, count);
    if (!sum->outputs) return;
    if (sum->outputs > sum->cut->outputs) {
        int64_t axis = -1;
        for (int64_t k = 0; k < count; k++) {
            int is_least = sum->cut->coarse >> lesser(kept[k], 62) & 1 && n[kept[k]] <= PRESK_COARSE_UNIT;
            if (!is_least && (axis < 0 || n[kept[k]] > n[axis])) axis = kept[k];
        }
        int64_t length = n[axis], unit = length > PRESK_COARSE_UNIT ? PRESK_COARSE_UNIT : 1;
        int64_t half = (length + 2 * unit - 1) / (2 * unit) * unit;
        n[axis] = half;
        sum_whole(sum, n);
        n[axis] = length - half, move_along(sum, axis, half);
        sum_whole(sum, n);
        n[axis] = length, move_along(sum, axis, -half);
        return;
    }
    if (sum->cut->tasks) share_pieces(sum);
    else sum_pieces(sum, 0, sum->pieces, sum->stack, sum->call.workspace, sum->call.team);
    const char *from = sum->stack;
    for (int64_t x = 0; x < sum->cut->results; x++) from = deliver(sum, n, kept, count, sum->call.p[x], from);
}

/* A step that resumes, with one block of rows as its terms from `first` on. The blocks come in order. */
static void sum_block(long_sum *sum, int64_t first) {
    int64_t kept[sum->call.rank], count = list_kept(sum, sum->whole, kept);
    lay_out(sum, sum->whole, kept, count);
    for (int64_t done = 0, rows = sum->call.n[sum->summed[0]]; sum->outputs && done < rows;) {
        int64_t place = (first + done) % sum->line, inside = place % sum->piece;
        int64_t piece = (first + done) / sum->line * sum->per_line + place / sum->piece;
        int64_t left = lesser(sum->piece - inside, sum->line - place), taken = lesser(left, rows - done);
        char *to = stack_entry(sum, sum->stack, height_of(piece));
        if (!inside) memset(to, 0, (size_t)(sum->outputs * sum->sizes[0]));
        sum_range(sum, done, taken, to, sum->call.workspace, sum->call.team);
        done += taken;
        if (taken < left) return;
        close_piece(sum, sum->stack, piece, piece == sum->pieces - 1);
        if (piece == sum->pieces - 1) deliver(sum, sum->whole, kept, count, sum->call.p[0], sum->stack);
    }
}

#endif
