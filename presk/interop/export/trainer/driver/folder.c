/* The checkpoint folder: one live run holds it, and no run loses another's files. `presk train`
 * keeps the same rules, with the same lock. */
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include "trainer.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK ".presk-lock.tmp"

/* A run must not learn only at its end that it cannot keep its weights. */
static int make_folder(const char *folder) {
    char path[PATH_ROOM];
    if (strlen(folder) > PATH_ROOM - 128)
        return presk_fail(9003, "the checkpoint folder's name is too long");
    sprintf(path, "%s/", folder);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        if (mkdir(path, 0777) && errno != EEXIST && access(path, F_OK))
            return cannot("make the folder", path);
        *slash = '/';
    }
    return access(path, W_OK | X_OK) ? cannot("write checkpoints under", folder) : 0;
}

static int is_same(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static int lies_in(const char *file, const char *folder) {
    struct stat parent, wanted;
    char *path = realpath(file, NULL);
    if (path) strrchr(path, '/')[1] = 0;
    int is_inside = path && !stat(path, &parent) && !stat(folder, &wanted);
    free(path);
    return is_inside && is_same(&parent, &wanted);
}

/* The system lets go when the process ends, so the file of a killed run holds nothing. */
int hold_folder(run_folder *folder, const char *path, const char *resume) {
    char name[PATH_ROOM];
    struct stat opened, named;
    int failed = make_folder(path);
    if (failed) return failed;
    *folder = (run_folder){.path = path, .is_cleared = resume && lies_in(resume, path)};
    snprintf(name, sizeof name, "%s/" LOCK, path);
    while (!folder->is_held) {
        if ((folder->lock = open(name, O_WRONLY | O_CREAT, 0666)) < 0) return cannot("write", name);
        /* On a file system without locks, runs move each other's files aside. */
        if (flock(folder->lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
            close(folder->lock);
            return presk_fail(9003, "a run that is still going on holds the folder %s", path);
        }
        /* The last holder may have removed the file in the meantime. */
        folder->is_held =
            !fstat(folder->lock, &opened) && !stat(name, &named) && is_same(&opened, &named);
        if (!folder->is_held) close(folder->lock);
    }
    return 0;
}

void release_folder(run_folder *folder) {
    char name[PATH_ROOM];
    if (!folder->is_held) return;
    snprintf(name, sizeof name, "%s/" LOCK, folder->path);
    unlink(name);
    close(folder->lock);
    folder->is_held = 0;
}

static int is_checkpoint(const char *name) {
    size_t digits = strncmp(name, "step-", 5) ? 0 : strspn(name + 5, "0123456789");
    size_t length = digits ? 5 + digits : strncmp(name, "final", 5) ? 0 : 5;
    int has_suffix = !strcmp(name + length, ".psk.d") || !strcmp(name + length, ".psk.s") ||
                     !strcmp(name + length, ".ema.psk.d");
    return length && has_suffix && digits <= 20;
}

/* A state that is about to be replaced keeps its place too, so that is never empty. */
static int move_aside(run_folder *folder, const char *name, int is_replaced, size_t *moved) {
    char from[PATH_ROOM], to[PATH_ROOM];
    struct stat status;
    snprintf(from, sizeof from, "%s/%.40s", folder->path, name);
    if (stat(from, &status) || !S_ISREG(status.st_mode)) return 1;
    for (unsigned n = 1; !folder->aside; n++) {
        snprintf(to, sizeof to, "%s/earlier-%u", folder->path, n);
        if (!mkdir(to, 0777)) folder->aside = n;
        else if (errno != EEXIST) return 0;
    }
    snprintf(to, sizeof to, "%s/earlier-%u/%.40s", folder->path, folder->aside, name);
    if (!(is_replaced && !link(from, to)) && rename(from, to)) return 0;
    ++*moved;
    return 1;
}

int make_way(run_folder *folder, const char *stem) {
    char weights[48], state[48], averages[48];
    size_t moved = 0;
    /* The stems of one invocation only go up, so only the last can come again. */
    if (!strcmp(stem, folder->stem)) return 1;
    snprintf(weights, sizeof weights, "%s.psk.d", stem);
    snprintf(state, sizeof state, "%s.psk.s", stem);
    snprintf(averages, sizeof averages, "%s.ema.psk.d", stem);
    int is_done = move_aside(folder, weights, 0, &moved) &&
                  move_aside(folder, averages, 0, &moved) && move_aside(folder, state, 1, &moved);
    if (is_done && !folder->is_cleared) {
        DIR *listing = opendir(folder->path);
        is_done = listing != NULL;
        for (struct dirent *entry; is_done && (entry = readdir(listing));)
            if (is_checkpoint(entry->d_name) && strcmp(entry->d_name, state))
                is_done = move_aside(folder, entry->d_name, 0, &moved);
        if (listing) closedir(listing);
    }
    int fault = errno;
    if (moved) {
        fprintf(stderr, "train: moved %zu file%s of an earlier run to ", moved, &"s"[moved == 1]);
        presk_print_text(stderr, folder->path);
        fprintf(stderr, "/earlier-%u\n", folder->aside);
    }
    if (is_done) snprintf(folder->stem, sizeof folder->stem, "%s", stem);
    folder->is_cleared |= is_done;
    errno = fault;
    return is_done;
}
