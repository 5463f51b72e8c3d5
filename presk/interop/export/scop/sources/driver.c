/* Times the nests, or compares them with the native backend, on inputs that it draws. */
#define _XOPEN_SOURCE 700
#include "nests.h"
#include "presk_rt.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* An input of integers is drawn below `bound`. */
typedef struct {
    enum { INPUT, OUTPUT, BETWEEN } role;
    presk_dtype dtype;
    size_t n;
    uint64_t bound;
} array;

typedef struct {
    const char *name, *site;
    void (*call)(void **arrays);
    const array *arrays;
    int count;
} nest;

@nests@

enum { MOST_CALLS = 100000000 };

static size_t width(const array *a) { return (size_t)presk_width_of(a->dtype); }

static void *zeros(size_t n, size_t size) {
    void *memory = calloc(n + 1, size);
    if (!memory) fputs("scop: out of memory\n", stderr), exit(1);
    return memory;
}

static uint64_t splitmix64(uint64_t *state) {
    uint64_t x = *state += UINT64_C(0x9E3779B97F4A7C15);
    x = (x ^ x >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    x = (x ^ x >> 27) * UINT64_C(0x94D049BB133111EB);
    return x ^ x >> 31;
}

/* The nest's arrays: reals from [-1, 1) and indices in range as inputs, and zeros for the rest. */
static void **draw(const nest *x, uint64_t seed) {
    uint64_t state = seed + ((uint64_t)(x - nests) << 32);
    void **memory = zeros((size_t)x->count, sizeof *memory);
    for (int k = 0; k < x->count; k++) {
        const array *a = &x->arrays[k];
        memory[k] = zeros(a->n, width(a));
        for (size_t i = 0; a->role == INPUT && i < a->n; i++) {
            uint64_t bits = splitmix64(&state);
            double real = (double)(bits >> 11) * 0x1p-52 - 1;
            if (a->dtype != PRESK_I64) presk_set_real(a->dtype, memory[k], (int64_t)i, real);
            else ((int64_t *)memory[k])[i] = (int64_t)(bits % a->bound);
        }
    }
    return memory;
}

static void discard(const nest *x, void **memory) {
    for (int k = 0; k < x->count; k++) free(memory[k]);
    free(memory);
}

static int is_nan(const array *a, const void *x, size_t i) {
    if (a->dtype == PRESK_I64) return 0;
    double real = a->dtype == PRESK_F64 ? ((const double *)x)[i] : presk_float_at(a->dtype, x, (int64_t)i);
    return real != real;
}

/* The elements that differ from the file's. Which NaN an operation gives is the compiler's choice. */
static size_t differences(const nest *x, void **memory, FILE *file, int *is_cut) {
    size_t count = 0;
    for (int k = 0; k < x->count; k++) {
        const array *a = &x->arrays[k];
        if (a->role != OUTPUT) continue;
        char *expected = zeros(a->n, width(a));
        *is_cut |= fread(expected, width(a), a->n, file) != a->n;
        for (size_t i = 0; i < a->n; i++)
            count += memcmp(expected + i * width(a), (char *)memory[k] + i * width(a), width(a)) &&
                     !(is_nan(a, expected, i) && is_nan(a, memory[k], i));
        free(expected);
    }
    return count;
}

static int is_named(const nest *x, char **names, int count) {
    for (int k = 0; k < count; k++)
        if (!strcmp(names[k], x->name) || !strcmp(names[k], x->site)) return 1;
    return count == 0;
}

static int check(const char *path, uint64_t seed, char **names, int count) {
    FILE *file = fopen(path, "rb");
    if (!file) return fprintf(stderr, "scop: cannot open %s: %s\n", path, strerror(errno)), 1;
    int is_cut = 0, checked = 0, wrong = 0;
    for (const nest *x = nests; x->name && !is_cut; x++) {
        void **memory = draw(x, seed);
        int is_chosen = is_named(x, names, count);
        if (is_chosen) x->call(memory), checked++;
        size_t differing = differences(x, memory, file, &is_cut);
        if (is_chosen && differing && !is_cut) printf("%s: %zu elements differ\n", x->name, differing), wrong++;
        discard(x, memory);
    }
    int is_long = fgetc(file) != EOF;
    fclose(file);
    if (is_cut || is_long)
        return fprintf(stderr, "scop: %s is too %s for these nests\n", path, is_cut ? "short" : "long"), 1;
    printf("%d of %d nests equal the native backend's\n", checked - wrong, checked);
    return wrong > 0;
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void time_nest(const nest *x, uint64_t seed, size_t calls) {
    void **memory = draw(x, seed);
    double *times = zeros(calls, sizeof *times);
    for (size_t call = 0; call < calls; call++) {
        double start = microseconds();
        x->call(memory);
        times[call] = microseconds() - start;
    }
    qsort(times, calls, sizeof *times, ascending);
    printf("%-40s median %12.2f µs  best %12.2f µs\n", x->name,
           (times[(calls - 1) / 2] + times[calls / 2]) / 2, times[0]);
    free(times);
    discard(x, memory);
}

static int usage(FILE *stream) {
    fputs("usage: scop [-r R] [-s SEED] [NEST...]      time R calls of each nest (default 5)\n"
          "       scop -c conformance/native.bin       compare each with the native backend\n", stream);
    return stream == stdout ? 0 : 2;
}

int main(int argc, char **argv) {
    uint64_t calls = 5, seed = UINT64_C(@seed@);
    const char *expected = NULL;
    int at = 1;
    for (; at < argc && argv[at][0] == '-'; at += 2) {
        const char *flag = argv[at], *value = argv[at + 1];
        if (!strcmp(flag, "-h") || !strcmp(flag, "--help")) return usage(stdout);
        int is_number = value && *value && !value[strspn(value, "0123456789")];
        errno = 0;
        if (value && !strcmp(flag, "-c")) expected = value;
        else if (is_number && !strcmp(flag, "-r")) calls = strtoull(value, NULL, 10);
        else if (is_number && !strcmp(flag, "-s")) seed = strtoull(value, NULL, 10);
        else return usage(stderr);
        if (errno || calls == 0 || calls > MOST_CALLS) return usage(stderr);
    }
    for (int k = at; k < argc; k++) {
        const nest *x = nests;
        while (x->name && !is_named(x, argv + k, 1)) x++;
        if (!x->name) return fprintf(stderr, "scop: no nest is named %s\n", argv[k]), 2;
    }
    int failed = expected ? check(expected, seed, argv + at, argc - at) : 0;
    for (const nest *x = nests; !expected && x->name; x++)
        if (is_named(x, argv + at, argc - at)) time_nest(x, seed, calls);
    if (fflush(stdout) || ferror(stdout)) return perror("scop: cannot write the output"), 1;
    return failed;
}
