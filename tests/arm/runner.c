/* Stands in for host.pyx on an emulated machine. Requests come as 64-bit words on the standard input,
 * from emulated.py. EACH_ROUTINE names the prebuilt routines, whose addresses are the first answer. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "host.h"
#include "host/watch.h"

enum { LOAD, LOOK_UP, RUN };
enum { PAGE = 4096 };

static void take(void *to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) exit(0);
}

static int64_t word(void) {
    int64_t x;
    take(&x, sizeof x);
    return x;
}

static void answer(const void *address) { fwrite(&address, sizeof address, 1, stdout); }

static char *pages(int64_t bytes) { return aligned_alloc(PAGE, (bytes / PAGE + 1) * PAGE); }

static char *text(void) {
    int64_t bytes = word();
    char *made = calloc(bytes + 1, 1);
    take(made, bytes);
    return made;
}

static int never(void) { return 0; }

/* The bases are offsets into one image of the caller's memory, which is sent back afterwards. */
static void run(void) {
    int64_t words = word(), count = word(), bytes = word(), workers = word(), each = word(), watched = word();
    int64_t *table = (int64_t *)pages(8 * words);
    char *image = pages(bytes), **bases = (char **)pages(8 * count);
    take(table, 8 * words);
    for (int64_t k = 0; k < count; k++) {
        int64_t offset = word();
        bases[k] = offset < 0 ? NULL : image + offset;
    }
    take(image, bytes);
    presk_team team = {.threads = 1, .memory = pages(workers), .bytes = each, .interrupted = never};
    (watched ? presk_run_watched : presk_run)(table, words, bases, &team, (presk_clock){0});
    fwrite(image, 1, bytes, stdout);
    free(team.memory), free(bases), free(image), free(table);
}

int main(void) {
#define X(name) answer((const void *)presk_routines_for("baseline")->name);
    EACH_ROUTINE
    for (;;) {
        fflush(stdout);
        int64_t request = word();
        if (request == RUN) {
            run();
            continue;
        }
        void *module = (void *)word();
        char *name = text();
        void *found = request == LOAD ? dlopen(name, RTLD_NOW) : dlsym(module, name);
        if (!found) return fprintf(stderr, "%s\n", dlerror());
        answer(request == LOAD ? found : *(void **)found);
        free(name);
    }
}
