/* The runtime of an exported program. See presk_rt.h. */
#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif
#include "strict.h"
#include "presk_rt.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static _Thread_local char last_error[1024];

const char *presk_error(void) { return last_error; }

int presk_fail(int code, const char *format, ...) {
    char text[sizeof last_error]; /* An argument may be the last error itself. */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    strcpy(last_error, text);
    return code;
}

void presk_print_text(FILE *stream, const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        /* U+0080 to U+009F are controls too. */
        if (*c == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0) fprintf(stream, "\\x%02x", *++c);
        else fprintf(stream, *c < ' ' || *c == 0x7F ? "\\x%02x" : "%c", *c);
    }
}

int presk_report(const char *program, int code) {
    fprintf(stderr, "%s: error[E%04d]: ", program, code);
    presk_print_text(stderr, last_error);
    fputc('\n', stderr);
    return 1;
}

int presk_parse_count(const char *text, uint64_t *count) {
    *count = 0;
    for (const char *c = text; *c; c++) {
        if (*c < '0' || *c > '9' || *count > (UINT64_MAX - (uint64_t)(*c - '0')) / 10) return 0;
        *count = *count * 10 + (uint64_t)(*c - '0');
    }
    return *text != 0;
}

enum { ARENA_PAGE = 4096, ARENA_LINE = 64, ARENA_LARGE = 4 << 20 };

int presk_arena_init(presk_arena *arena, size_t size) {
    void *base = NULL;
    int failed = posix_memalign(&base, ARENA_PAGE, size ? size : 1);
#ifdef MADV_HUGEPAGE
    /* As NumPy does for the native backend's arrays. Streaming weights then misses the TLB less. */
    if (!failed && size >= ARENA_LARGE) madvise(base, size, MADV_HUGEPAGE);
#endif
    *arena = (presk_arena){failed ? NULL : base, failed ? 0 : size, 0, 0};
    return failed ? presk_fail(7001, "there is no memory for an arena of %zu bytes", size) : 0;
}

void presk_arena_free(presk_arena *arena) {
    free(arena->base);
    *arena = (presk_arena){NULL, 0, 0, 0};
}

void *presk_alloc(presk_arena *arena, size_t bytes) {
    size_t lines = bytes ? (bytes - 1) / ARENA_LINE + 1 : 1;
    if (lines > (arena->size - arena->top) / ARENA_LINE) {
        fprintf(stderr, "presk: the arena is exhausted: %zu of its %zu bytes are taken, and %zu "
                        "more are needed\n", arena->top, arena->size, bytes);
        exit(1);
    }
    void *start = arena->base + arena->top;
    arena->top += lines * ARENA_LINE;
    if (arena->top > arena->peak) arena->peak = arena->top;
    return start;
}

size_t presk_mark(const presk_arena *arena) { return arena->top; }
void presk_release(presk_arena *arena, size_t mark) { arena->top = mark; }

static presk_dtype container_of(presk_dtype dtype) { return (presk_dtype)(dtype & 31); }

size_t presk_size_of(presk_dtype dtype) { return (size_t)presk_width_of(container_of(dtype)); }

static int64_t saturated(double x) {
    return x != x ? 0 : x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : (int64_t)x;
}

void presk_convert(void *dst, presk_dtype to, const void *src, presk_dtype from, size_t n) {
    if (to == from) {
        if (n) memmove(dst, src, n * presk_size_of(to));
        return;
    }
    uint64_t mode = presk_enter_float_mode();
    const int rounding = (int)to >> 5;
    to = container_of(to), from = container_of(from);
    for (size_t i = 0; i < n; i++) {
        double x = from == PRESK_F64   ? ((const double *)src)[i]
                   : from == PRESK_I64 ? (double)((const int64_t *)src)[i]
                                       : (double)presk_float_at(from, src, (int64_t)i);
        if (rounding) x = presk_nearestf((float)x, (float)rounding);
        if (to == PRESK_I64) ((int64_t *)dst)[i] = saturated(x);
        else presk_set_real(to, dst, (int64_t)i, x);
    }
    presk_leave_float_mode(mode);
}

double presk_power(double x, int64_t n) {
    double product = 1;
    while (n-- > 0) product *= x;
    return product;
}

/* Eight outputs of a permuted congruential generator. */
void presk_key_expand(presk_key *out, uint64_t seed) {
    for (int word = 0; word < 8; word++) {
        seed = seed * UINT64_C(6364136223846793005) + UINT64_C(11634580027462260723);
        uint32_t mixed = (uint32_t)(((seed >> 18) ^ seed) >> 27), turn = (uint32_t)(seed >> 59);
        uint32_t turned = mixed >> turn | mixed << (-turn & 31);
        for (int k = 0; k < 4; k++) out->bytes[4 * word + k] = (uint8_t)(turned >> 8 * k);
    }
}

void presk_key_stream(const presk_key *key, uint64_t l, presk_key *out) {
    (presk_key_split)(key->bytes, l, out->bytes);
}

void presk_key_from_seed(presk_key *out, uint64_t seed) {
    presk_key_expand(out, seed);
    presk_key_stream(out, 0, out);
}

void presk_key_child(const presk_key *key, uint64_t t, presk_key *out) {
    *out = *key;
    for (int k = 0; k < 8; k++) out->bytes[k] ^= (uint8_t)(t >> 8 * k);
    presk_key_stream(out, 0, out);
}

#include "files.c"

#include "integers.c"

#include "stored.c"

#include "openmp.c"

#include "worker.c"

/* An export has one set of products, for the instruction set that it is built for. */
#define presk_avx2 presk_baseline
#define presk_avx512 presk_baseline
#include "run.c"

void presk_run_launch(presk_team *team, const int64_t *table, const void *const *bases) {
    static const presk_clock untimed;
    int64_t threads = team->threads; /* A launch leaves its own number there. */
    presk_run(table, table[0], (char *const *)bases, team, untimed);
    team->threads = threads;
}
