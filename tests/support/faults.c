/* Preloaded into an exported program: the write, sync or rename numbered FAULT_AT goes wrong.
 * FAULT is `error`, `full` or `kill`. With FAULT=list, each call is named on standard error. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

typedef struct {
    FILE *outer, *inner;
} watched;

static watched streams[8];
static int calls;

static int is(const char *fault) { return !strcmp(getenv("FAULT"), fault); }

static int fails(const char *name) {
    int at = atoi(getenv("FAULT_AT"));
    if (is("list")) fprintf(stderr, "call: %s\n", name);
    if (++calls != at && !(is("full") && calls > at && !strcmp(name, "write"))) return 0;
    if (is("kill")) raise(SIGKILL);
    errno = is("full") ? ENOSPC : EIO;
    return 1;
}

static ssize_t put(void *cookie, const char *data, size_t size) {
    int descriptor = REAL(fileno)(((watched *)cookie)->inner);
    int is_short = !is("error") && calls + 1 == atoi(getenv("FAULT_AT"));
    ssize_t half = is_short ? write(descriptor, data, size / 2) : 0;
    return fails("write") ? half : write(descriptor, data, size);
}

static int finish(void *cookie) {
    ((watched *)cookie)->outer = NULL;
    return fclose(((watched *)cookie)->inner);
}

/* The C library's own streams write by calls that cannot be replaced. */
FILE *fopen(const char *path, const char *mode) {
    FILE *inner = REAL(fopen)(path, mode);
    if (!inner || *mode == 'r') return inner;
    watched *free = streams;
    while (free->outer) free++;
    free->inner = inner;
    free->outer = fopencookie(free, "w", (cookie_io_functions_t){.write = put, .close = finish});
    return free->outer;
}

int fileno(FILE *stream) {
    for (size_t k = 0; k < sizeof streams / sizeof *streams; k++)
        if (streams[k].outer == stream) return REAL(fileno)(streams[k].inner);
    return REAL(fileno)(stream);
}

int fsync(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) || fails(S_ISDIR(status.st_mode) ? "sync folder" : "sync") ? -1 : 0;
}

int rename(const char *source, const char *target) {
    return fails("rename") ? -1 : REAL(rename)(source, target);
}
