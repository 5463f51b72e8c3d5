/* Weights and states. A .psk.s file is a header, a table of its tensors, those tensors, and a
 * checksum. Version 2 lists only the weights, which two planes of moments follow. Version 1 has no
 * table. */
#include "trainer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    char magic[4];
    uint16_t version;
    uint8_t encoding, planes;
    uint64_t updates, total, seed, samples, payload;
    unsigned char layout[DIGEST], run[DIGEST];
    uint64_t table, reserved;
} header;
_Static_assert(sizeof(header) == STATE_HEADER, "the header has no padding");

static header header_at(uint64_t updates) {
    header made;
    memcpy(&made, RUN.state_header, sizeof made);
    made.updates = updates;
    return made;
}

int start_fresh(char *arena, const char *path) {
    presk_file file;
    int failed = presk_open_weights(&file, path, RUN.weights_type, RUN.names,
                                    RUN.weight_leaves, RUN.weight_count);
    for (size_t i = 0; !failed && i < RUN.weight_count; i++)
        failed = presk_read(&file, arena + RUN.weights[i].offset, RUN.weights[i].dtype);
    presk_close(&file);
    return failed;
}

static int take(FILE *stream, const char *path, void *dst, size_t bytes, sha256 *sum) {
    if (fread(dst, 1, bytes, stream) != bytes)
        return ferror(stream) ? cannot("read", path) : presk_fail(9003, "%s ends early", path);
    if (sum) sha256_add(sum, dst, bytes);
    return 0;
}

static int check_header(const header *found, const char *path, uint64_t size) {
    header known = header_at(0);
    if (memcmp(found->magic, known.magic, size < 4 ? size : 4))
        return presk_fail(9002, "%s is not a training state, a .psk.s file", path);
    if (size < STATE_HEADER)
        return presk_fail(9003, "%s ends after %" PRIu64 " bytes, inside its header", path, size);
    if (!found->version || found->version > known.version || found->encoding >= PRESK_REAL_TYPES ||
        found->planes != (found->version < 3 ? 3 : 0) ||
        (found->version == 1 && found->table) ||
        found->reserved || found->updates > found->total)
        return presk_fail(9002, "%s has an unknown header", path);
    if (size < STATE_HEADER + DIGEST || size - STATE_HEADER - DIGEST < found->table ||
        size - STATE_HEADER - DIGEST - found->table != found->payload)
        return presk_fail(9003,
                          "%s has %" PRIu64 " bytes, and its header says a payload of %" PRIu64,
                          path, size, found->payload);
    return 0;
}

/* `misfit` says how the table differs from the program's leaves, or is empty. */
static int check_belongs(const header *found, const char *path, const char *misfit) {
    header wanted = header_at(0);
    const struct {
        const char *what;
        uint64_t saved, now;
    } counts[] = {{"horizon", found->total, wanted.total},
                  {"seed", found->seed, wanted.seed},
                  {"sample count", found->samples, wanted.samples}};
    char text[1024] = "", *end = text;
    if (found->version == 1) memcpy(wanted.run, RUN.first_run_digest, DIGEST);
    if (found->version == 1 && memcmp(found->layout, RUN.first_layout_digest, DIGEST))
        end += sprintf(end, "; its layout of parameters has other paths, shapes or order");
    if (*misfit) end += sprintf(end, "; its layout of parameters differs, as %s", misfit);
    if (found->encoding != wanted.encoding)
        end += sprintf(end, "; its encoding is %s, not %s", presk_name_of(found->encoding),
                       presk_name_of(wanted.encoding));
    for (int k = 0; k < 3; k++)
        if (counts[k].saved != counts[k].now)
            end += sprintf(end, "; its %s is %" PRIu64 ", not %" PRIu64, counts[k].what,
                           counts[k].saved, counts[k].now);
    if (memcmp(found->run, wanted.run, DIGEST))
        end += sprintf(end, "; its run digest differs, which covers the `learning` of --describe");
    if (end == text && found->payload != wanted.payload)
        end += sprintf(end, "; its optimizer keeps other tensors");
    return end == text ? 0 : presk_fail(9005, "%s belongs to another run:%s", path, text + 1);
}

enum { MISFIT_ROOM = 512 };

/* order[k] becomes the tensor that is the file's k-th, unless `misfit` gets a text. */
static int take_table(FILE *stream, const char *path, const header *found, sha256 *sum,
                      size_t *order, char *misfit) {
    const size_t count = found->version < 3 ? RUN.weight_count : RUN.read_count;
    for (size_t k = 0; k < count; k++) order[k] = k;
    if (found->version == 1) return 0;
    char *table = calloc(found->table + 1, 1);
    if (!table) return presk_fail(7001, "there is no memory to read %s", path);
    int failed = take(stream, path, table, found->table, sum);
    unsigned char digest[DIGEST];
    sha256 own;
    sha256_start(&own);
    sha256_add(&own, table, found->table);
    sha256_finish(&own, digest);
    if (memcmp(digest, found->layout, DIGEST)) strcpy(misfit, "its digest is not that of its table");
    if (!failed && presk_match_table("the state", table, RUN.names, count, order))
        snprintf(misfit, MISFIT_ROOM, "%s", presk_error());
    free(table);
    return failed;
}

/* Goes on from the order of the weights in a state before version 3, if this run has its moments. */
static int with_moments(size_t *order) {
    size_t *next = order + RUN.weight_count;
    if (RUN.read_count != RUN.weight_count + 2 * RUN.trained_count) return 0;
    for (size_t first = RUN.weight_count; first < RUN.read_count; first += RUN.trained_count)
        for (size_t k = 0; k < RUN.weight_count; k++)
            if (RUN.trained_places[order[k]] >= 0)
                *next++ = first + (size_t)RUN.trained_places[order[k]];
    return 1;
}

static int read_state(char *arena, FILE *stream, const char *path, uint64_t size,
                      uint64_t *updates) {
    header found = {0};
    unsigned char piece[1 << 16], computed[DIGEST], stated[DIGEST];
    sha256 sum;
    sha256_start(&sum);
    int failed = take(stream, path, &found, size < sizeof found ? size : sizeof found, &sum);
    if (failed || (failed = check_header(&found, path, size))) return failed;
    size_t order[RUN.read_count];
    char misfit[MISFIT_ROOM] = "";
    if ((failed = take_table(stream, path, &found, &sum, order, misfit))) return failed;
    int fits = !*misfit && found.payload == header_at(0).payload;
    if (fits && (found.version > 2 || with_moments(order))) {
        for (size_t k = 0; !failed && k < RUN.read_count; k++)
            failed = take(stream, path, arena + RUN.reads[order[k]].offset,
                          bytes_of(RUN.reads[order[k]]), &sum);
    } else {
        if (fits) strcpy(misfit, "it has two moments of each weight that is trained");
        /* Only the checksum tells another run's state from a damaged one. */
        for (uint64_t left = found.payload, n; !failed && left; left -= n)
            failed = take(stream, path, piece, n = left < sizeof piece ? left : sizeof piece, &sum);
    }
    if (failed || (failed = take(stream, path, stated, DIGEST, NULL))) return failed;
    sha256_finish(&sum, computed);
    if (memcmp(computed, stated, DIGEST))
        return presk_fail(9002, "%s is damaged: its checksum is wrong", path);
    *updates = found.updates;
    return check_belongs(&found, path, misfit);
}

int restore_state(char *arena, const char *path, uint64_t *updates) {
    struct stat status;
    FILE *stream = NULL;
    int is_found = !stat(path, &status);
    if (is_found && !S_ISREG(status.st_mode))
        return presk_fail(9002, "cannot open %s: it is not a regular file", path);
    if (!is_found || !(stream = fopen(path, "rb")))
        return presk_fail(9002, "cannot open %s: %s", path, strerror(errno));
    int failed = read_state(arena, stream, path, (uint64_t)status.st_size, updates);
    fclose(stream);
    return failed;
}

static int write_weights(const char *arena, const region *weights, const char *path) {
    const void *sources[RUN.weight_count];
    presk_dtype dtypes[RUN.weight_count];
    for (size_t i = 0; i < RUN.weight_count; i++)
        sources[i] = arena + weights[i].offset, dtypes[i] = weights[i].dtype;
    return presk_write_weights(path, RUN.weights_type, RUN.names, RUN.weight_leaves,
                               RUN.weight_count, sources, dtypes);
}

static void put(FILE *stream, const void *src, size_t bytes, sha256 *sum) {
    sha256_add(sum, src, bytes);
    fwrite(src, 1, bytes, stream);
}

/* Under another name until it is on the disk, so that the last state outlives a crash. */
static int write_state(const char *arena, run_folder *folder, const char *stem, uint64_t updates,
                       checkpoint *made) {
    char temporary[PATH_ROOM];
    snprintf(temporary, sizeof temporary, "%s/.presk-%ld-%" PRId64 ".tmp", folder->path,
             (long)getpid(), presk_nanoseconds());
    FILE *stream = fopen(temporary, "wbx");
    if (!stream) return cannot("write", made->state);
    header first = header_at(updates);
    sha256 sum;
    sha256_start(&sum);
    put(stream, &first, sizeof first, &sum);
    for (size_t i = 0; i < RUN.write_count; i++) {
        put(stream, RUN.names[i], strlen(RUN.names[i]), &sum);
        put(stream, "\n", 1, &sum);
    }
    for (size_t i = 0; i < RUN.write_count; i++)
        put(stream, arena + RUN.writes[i].offset, bytes_of(RUN.writes[i]), &sum);
    sha256_finish(&sum, made->checksum);
    fwrite(made->checksum, 1, DIGEST, stream);
    int is_whole = !fflush(stream) && !ferror(stream) && !fsync(fileno(stream));
    is_whole &= !fclose(stream);
    is_whole = is_whole && make_way(folder, stem);
    /* The old weights go first, so that they never stand beside the new state. */
    is_whole = is_whole && (!unlink(made->weights) || errno == ENOENT);
    is_whole = is_whole && (!unlink(made->averages) || errno == ENOENT);
    if (is_whole && !rename(temporary, made->state)) return 0;
    int failed = cannot("write", made->state);
    remove(temporary);
    return failed;
}

int save(const char *arena, run_folder *held, const char *stem, uint64_t updates,
         checkpoint *made) {
    const char *folder = held->path;
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    snprintf(made->weights, PATH_ROOM, "%s%s%s.psk.d", folder, slash, stem);
    snprintf(made->state, PATH_ROOM, "%s%s%s.psk.s", folder, slash, stem);
    snprintf(made->averages, PATH_ROOM, "%s%s%s.ema.psk.d", folder, slash, stem);
    int failed = write_state(arena, held, stem, updates, made);
    if (!failed && RUN.averages) failed = write_weights(arena, RUN.averages, made->averages);
    if (failed || (failed = write_weights(arena, RUN.weights, made->weights))) return failed;
    /* Some file systems cannot make the renames durable, and the files are whole either way. */
    int descriptor = open(folder, O_RDONLY);
    if (descriptor >= 0) {
        (void)fsync(descriptor);
        close(descriptor);
    }
    return 0;
}
