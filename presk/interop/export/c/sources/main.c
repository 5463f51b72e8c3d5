/* Reads the entry's arguments, calls it, and writes its result. */
#include "model.h"

#include <stdlib.h>
#include <string.h>

@contents@

static void take_arguments(@entry@_in *in, const presk_held *weights, const presk_held *inputs,
                           const presk_key *key) {
    (void)in, (void)weights, (void)inputs, (void)key;
@arguments@
}

static int write_result(const char *path, const @entry@_out *out) {
    const void *const leaves[] = {
@results@
    };
    return presk_write_contents(path, &result_file, leaves);
}

enum { MOST_CALLS = 100000000 };

static int usage(FILE *stream) {
    fprintf(stream, "usage: model [-r R] [-s SEED] %s%sOUT.psk.d\n"
                    "  -r R     call the entry R times, and print the median and the best time\n"
                    "  -s SEED  the seed of the keys that the entry draws from (default @seed@)\n",
            weights_file.type ? "WEIGHTS.psk.d " : "", inputs_file.type ? "INPUTS.psk.d " : "");
    return stream == stdout ? 0 : 2;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int run(presk_arena *arena, char **paths, uint64_t seed, size_t calls, double *seconds) {
    presk_held weights[@weight_count@ + 1], inputs[@input_count@ + 1];
    int failed = weights_file.type ? presk_load_contents(arena, *paths++, &weights_file, weights) : 0;
    if (!failed && inputs_file.type) failed = presk_load_contents(arena, *paths++, &inputs_file, inputs);
    if (failed) return failed;

    presk_key key;
    presk_key_from_seed(&key, seed);
    @entry@_in in;
    @entry@_out out;
    memset(&in, 0, sizeof in);
    take_arguments(&in, weights, inputs, &key);

    /* With NaNs in the rest of the arena, no result can be right by what memory happened to hold. */
    size_t mark = presk_mark(arena);
    memset(arena->base + mark, 0xFF, arena->size - mark);
    size_t call = 0;
    do {
        presk_release(arena, mark);
        int64_t start = presk_nanoseconds();
        @entry@(arena, &in, &out);
        seconds[call] = (double)(presk_nanoseconds() - start) * 1e-9;
    } while (++call < calls);
    return write_result(*paths, &out);
}

int main(int argc, char **argv) {
    uint64_t calls = 0, seed = UINT64_C(@seed@);
    int at = 1;
    for (; at < argc && argv[at][0] == '-'; at += 2) {
        if (!strcmp(argv[at], "-h") || !strcmp(argv[at], "--help")) return usage(stdout);
        uint64_t *value = !strcmp(argv[at], "-r") ? &calls : !strcmp(argv[at], "-s") ? &seed : NULL;
        if (!value || at + 1 == argc || !presk_parse_count(argv[at + 1], value)) return usage(stderr);
        if (value == &calls && (calls == 0 || calls > MOST_CALLS)) return usage(stderr);
    }
    if (argc - at != 1 + !!weights_file.type + !!inputs_file.type) return usage(stderr);

    presk_arena arena;
    int failed = presk_arena_init(&arena, @arena@);
    for (int k = at; !failed && k < argc - 1; k++) failed = presk_spare_input(argv[argc - 1], argv[k]);
    double *seconds = calloc(calls + 1, sizeof *seconds);
    if (!seconds) failed = presk_fail(7001, "there is no memory for the times of so many calls");
    if (!failed) failed = run(&arena, argv + at, seed, calls, seconds);
    if (!failed && calls) {
        qsort(seconds, calls, sizeof *seconds, ascending);
        fprintf(stderr, "model: %zu calls, median %.6f ms, best %.6f ms; the arena's peak is %zu bytes\n",
                (size_t)calls, (seconds[(calls - 1) / 2] + seconds[calls / 2]) * 500, seconds[0] * 1000,
                arena.peak);
    }
    free(seconds);
    presk_arena_free(&arena);
    return failed ? presk_report("model", failed) : 0;
}
