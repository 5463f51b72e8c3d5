/* .psk.d files: "PSKD", a version, a type's text, a count of samples, from version 2 an encoding for
 * each leaf, in version 3 a table of the leaves' paths and shapes, and then the samples. All numbers
 * are little-endian. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Presk's files and packed weights need a little-endian machine"
#endif

enum { PIECE = 4096, SHOWN_TYPE = 200, MOST_TABLE = 1 << 28 };

static size_t element_width(const presk_leaf *leaf, int encoding) {
    if (!leaf->bound) return presk_size_of((presk_dtype)encoding);
    return leaf->bound <= 1u << 8 ? 1 : leaf->bound <= 1u << 16 ? 2 : leaf->bound <= 1ull << 32 ? 4 : 8;
}

static int take_bytes(presk_file *file, void *dst, size_t bytes, const char *part) {
    if (fread(dst, 1, bytes, file->stream) == bytes) return 0;
    if (ferror(file->stream)) return presk_fail(9003, "cannot read %s: %s", file->path, strerror(errno));
    return presk_fail(9003, "%s ends early, inside its %s", file->path, part);
}

static int no_memory(const char *path) { return presk_fail(7001, "there is no memory to read %s", path); }

/* The next `length` bytes as a new string. */
static int take_text(presk_file *file, char **text, uint64_t length, uint64_t size, const char *part) {
    *text = NULL;
    if (length > size - (uint64_t)ftello(file->stream))
        return presk_fail(9003, "%s ends early, inside its %s", file->path, part);
    if (length > MOST_TABLE) return presk_fail(9002, "the %s of %s is too long", part, file->path);
    if (!(*text = calloc(length + 1, 1))) return no_memory(file->path);
    int failed = take_bytes(file, *text, length, part);
    if (failed || strlen(*text) == length) return failed;
    return presk_fail(9002, "the %s of %s is damaged", part, file->path);
}

/* Finds the leaf that a file calls `path`, and marks it in `is_taken`. The search starts at *leaf. */
static int take_leaf(const char *file, const char *path, const char *shape, const char *const *names,
                     size_t count, unsigned char *is_taken, size_t *leaf) {
    size_t length = strlen(path);
    for (size_t tried = 0; tried < count; tried++, ++*leaf) {
        const char *name = names[*leaf %= count];
        if (strncmp(name, path, length) || name[length] != ' ') continue;
        if (is_taken[*leaf]++) return presk_fail(9002, "%s has `%s` twice", file, path);
        if (!strcmp(name + length + 1, shape)) return 0;
        return presk_fail(9005, "`%s` has the shape [%s] in %s, and [%s] in this program", path, shape,
                          file, name + length + 1);
    }
    return presk_fail(9005, "%s has `%s`, which this program lacks", file, path);
}

static int check_all_taken(const char *file, const char *const *names, size_t count,
                           const unsigned char *is_taken) {
    for (size_t i = 0; i < count; i++)
        if (!is_taken[i])
            return presk_fail(9005, "%s lacks `%.*s`", file, (int)strcspn(names[i], " "), names[i]);
    return 0;
}

int presk_match_table(const char *file, char *table, const char *const *names, size_t count,
                      size_t *order) {
    unsigned char is_taken[count + 1];
    memset(is_taken, 0, sizeof is_taken);
    size_t leaf = 0;
    for (char *end; *table; table = end + 1) {
        char *space = strchr(table, ' ');
        if (!(end = strchr(table, '\n')) || !space || space > end)
            return presk_fail(9002, "the table of leaves of %s is damaged", file);
        *space = *end = 0;
        int failed = take_leaf(file, table, space + 1, names, count, is_taken, &leaf);
        if (failed) return failed;
        *order++ = leaf;
    }
    return check_all_taken(file, names, count, is_taken);
}

static int check_type(presk_file *file, const char *type, uint64_t size) {
    uint32_t length;
    int failed = take_bytes(file, &length, sizeof length, "header");
    if (failed) return failed;
    if (length > size - 10) return presk_fail(9003, "%s ends early, inside its type", file->path);
    size_t compared = length == strlen(type) || length < SHOWN_TYPE ? length : SHOWN_TYPE;
    char *found = calloc(compared + 1, 1);
    if (!found) return no_memory(file->path);
    failed = take_bytes(file, found, compared, "type");
    if (!failed && (length != strlen(type) || memcmp(found, type, length)))
        failed = presk_fail(9005, "%s holds `%.*s`, and this program reads `%.*s`", file->path,
                            SHOWN_TYPE, found, SHOWN_TYPE, type);
    free(found);
    return failed;
}

#include "mapped.c"

/* The bytes of a compressed leaf, which follow the table. */
static int read_compressed_size(presk_file *file, size_t leaf, uint64_t size) {
    file->encodings[leaf] = PRESK_F32;
    int failed = take_bytes(file, &file->compressed[leaf], sizeof(uint64_t), "header");
    if (!failed && !file->compressed[leaf]) return presk_fail(9002, "%s has a compressed leaf of no bytes", file->path);
    if (!failed && file->compressed[leaf] > size) return presk_fail(9003, "%s ends early, inside its weights", file->path);
    return failed;
}

/* order[k] becomes the leaf that is the file's k-th. Without names, the leaves are taken as they lie. */
static int read_leaves(presk_file *file, int version, const char *const *names, size_t *order,
                       uint64_t size) {
    uint32_t count, length;
    char *codes = NULL, *table = NULL;
    int failed = take_bytes(file, &count, sizeof count, "header");
    if (!failed && count > size) failed = presk_fail(9003, "%s ends early, inside its encodings", file->path);
    if (!failed && !(codes = malloc(count + (size_t)1))) failed = no_memory(file->path);
    if (!failed) failed = take_bytes(file, codes, count, "encodings");
    if (!failed && version == 3) failed = take_bytes(file, &length, sizeof length, "header");
    if (!failed && version == 3) failed = take_text(file, &table, length, size, "table of leaves");
    if (!failed && table && names) failed = presk_match_table(file->path, table, names, file->nleaves, order);
    if (!failed && count != file->nleaves)
        failed = presk_fail(9005, "%s has %" PRIu32 " leaves, and this program reads %zu", file->path,
                            count, file->nleaves);
    for (size_t k = 0; !failed && k < count; k++) {
        int code = file->encodings[order[k]] = (unsigned char)codes[k];
        if (code == COMPRESSED_CODE && table && names && !file->leaves[order[k]].bound)
            failed = read_compressed_size(file, order[k], size);
        else if (code >= PRESK_REAL_TYPES)
            failed = presk_fail(9002, "%s has the unknown encoding code %d", file->path, code);
        else if (code && file->leaves[order[k]].bound)
            failed = presk_fail(9005, "%s gives a real encoding to the indices of leaf %zu", file->path, k);
    }
    free(codes);
    free(table);
    return failed;
}

#include "safetensors.c"

static int read_header(presk_file *file, const char *type, const char *const *names, uint64_t size) {
    char opening[9];
    uint16_t version;
    size_t found = fread(opening, 1, sizeof opening, file->stream), order[file->nleaves + 1];
    if (memcmp(opening, "PSKD", found < 4 ? found : 4)) {
        if (names && found == sizeof opening && !memcmp(opening + 4, "\0\0\0\0{", 5))
            return read_safetensors(file, names, size);
        return presk_fail(9002, "%s is not a .psk.d file%s", file->path, names ? " or safetensors" : "");
    }
    fseeko(file->stream, 4, SEEK_SET);
    for (size_t k = 0; k < file->nleaves; k++) order[k] = k;
    int failed = take_bytes(file, &version, sizeof version, "header");
    if (!failed && (version < 1 || version > 3))
        return presk_fail(9002, "%s has version %d; the known ones are 1 to 3", file->path, version);
    if (!failed) failed = check_type(file, type, size);
    if (!failed) failed = take_bytes(file, &file->count, sizeof file->count, "header");
    if (!failed && version >= 2) failed = read_leaves(file, version, names, order, size);
    if (failed) return failed;

    file->start = (uint64_t)ftello(file->stream);
    for (size_t k = 0; k < file->nleaves; k++) {
        size_t i = order[k];
        uint64_t bytes = file->compressed[i];
        if (bytes) file->start += -file->start % COMPRESSED_ALIGNMENT, file->sample_bytes += -file->sample_bytes % COMPRESSED_ALIGNMENT;
        if (file->places) file->places[i] = file->sample_bytes;
        file->sample_bytes += bytes ? bytes : file->leaves[i].n * element_width(&file->leaves[i], file->encodings[i]);
    }
    uint64_t held = size > file->start ? size - file->start : 0, needed;
    int is_cut = __builtin_mul_overflow(file->count, file->sample_bytes, &needed) || held < needed;
    if (!is_cut && held == needed) return 0;
    return presk_fail(is_cut ? 9003 : 9005,
                      "%s %s: it has %" PRIu64 " bytes after its header, for %" PRIu64 " x %" PRIu64
                      " at this program's dimensions",
                      file->path, is_cut ? "ends early" : "is too long", held, file->count,
                      file->sample_bytes);
}

static int open_file(presk_file *file, const char *path, const char *type, const char *const *names,
                     const presk_leaf *leaves, size_t nleaves) {
    struct stat status;
    *file = (presk_file){.path = path, .leaves = leaves, .nleaves = nleaves, .names = names};
    /* Opening a pipe could wait for ever, so the kind of file is asked first. */
    int is_found = !stat(path, &status);
    if (is_found && !S_ISREG(status.st_mode))
        return presk_fail(9002, "cannot open %s: it is not a regular file", path);
    if (!is_found || !(file->stream = fopen(path, "rb")))
        return presk_fail(9002, "cannot open %s: %s", path, strerror(errno));
    file->encodings = calloc(nleaves + 1, 1);
    file->compressed = calloc(nleaves + 1, sizeof *file->compressed);
    if (names) file->places = calloc(nleaves + 1, sizeof *file->places);
    int failed = !file->encodings || !file->compressed || (names && !file->places)
                     ? no_memory(path)
                     : read_header(file, type, names, (uint64_t)status.st_size);
    if (failed) presk_close(file);
    return failed;
}

int presk_open(presk_file *file, const char *path, const char *type, const presk_leaf *leaves,
               size_t nleaves) {
    return open_file(file, path, type, NULL, leaves, nleaves);
}

int presk_open_one(presk_file *file, const char *path, const char *type, const presk_leaf *leaves,
                   size_t nleaves) {
    return presk_open_weights(file, path, type, NULL, leaves, nleaves);
}

int presk_open_weights(presk_file *file, const char *path, const char *type, const char *const *names,
                       const presk_leaf *leaves, size_t nleaves) {
    int failed = open_file(file, path, type, names, leaves, nleaves);
    if (failed || file->count == 1) return failed;
    presk_close(file);
    return presk_fail(file->count ? 9005 : 9003, "%s has %" PRIu64 " samples, and not one", path,
                      file->count);
}

void presk_close(presk_file *file) {
    if (file->stream) fclose(file->stream);
    free(file->encodings);
    free(file->places);
    free(file->compressed);
    file->stream = NULL, file->encodings = NULL, file->places = file->compressed = NULL;
}

typedef union {
    double f64[PIECE];
    float f32[PIECE];
    uint16_t narrow[PIECE];
    int64_t i64[PIECE];
    unsigned char bytes[8 * PIECE];
} file_piece;

int presk_read(presk_file *file, void *dst, presk_dtype dtype) {
    size_t number = file->next++ % file->nleaves;
    const presk_leaf *leaf = &file->leaves[number];
    int encoding = file->encodings[number];
    size_t width = element_width(leaf, encoding);
    if (file->compressed[number]) return read_compressed(file, number, dst, dtype);
    if (file->places && fseeko(file->stream, (off_t)(file->start + file->places[number]), SEEK_SET))
        return presk_fail(9003, "cannot read %s: %s", file->path, strerror(errno));
    if (!leaf->bound && encoding == (int)dtype) return take_bytes(file, dst, leaf->n * width, "data");
    file_piece piece;
    for (size_t done = 0; done < leaf->n; done += PIECE) {
        size_t n = leaf->n - done < PIECE ? leaf->n - done : PIECE;
        int failed = take_bytes(file, &piece, n * width, "data");
        if (failed) return failed;
        /* Indices are widened where they lie, so the last goes first. */
        for (size_t i = n; leaf->bound && i--;) {
            uint64_t index = 0;
            memcpy(&index, piece.bytes + i * width, width);
            if (index >= leaf->bound)
                return presk_fail(9004, "%s has the index %" PRIu64 " in leaf %zu, whose bound is %" PRIu64,
                                  file->path, index, number, leaf->bound);
            piece.i64[i] = (int64_t)index;
        }
        presk_dtype held = leaf->bound ? PRESK_I64 : (presk_dtype)encoding;
        presk_convert((char *)dst + done * presk_size_of(dtype), dtype, &piece, held, n);
    }
    return 0;
}

int presk_load(const char *path, const char *type, const presk_leaf *leaves, size_t nleaves,
               void *const *dst, const presk_dtype *dtypes) {
    presk_file file;
    int failed = presk_open_one(&file, path, type, leaves, nleaves);
    for (size_t i = 0; !failed && i < nleaves; i++) failed = presk_read(&file, dst[i], dtypes[i]);
    presk_close(&file);
    return failed;
}

static int write_leaf(FILE *stream, const presk_leaf *leaf, const char *src, presk_dtype dtype) {
    size_t width = element_width(leaf, PRESK_F64);
    file_piece piece;
    for (size_t done = 0; done < leaf->n; done += PIECE) {
        size_t n = leaf->n - done < PIECE ? leaf->n - done : PIECE;
        presk_convert(&piece, leaf->bound ? PRESK_I64 : PRESK_F64, src + done * presk_size_of(dtype),
                      dtype, n);
        for (size_t i = 0; leaf->bound && i < n; i++) {
            int64_t index = piece.i64[i];
            if (index < 0 || (uint64_t)index >= leaf->bound)
                return presk_fail(9004, "the index %" PRId64 " is outside the bound %" PRIu64, index,
                                  leaf->bound);
            memcpy(piece.bytes + i * width, &index, width);
        }
        /* The sign and the payload of a NaN are the compiler's choice, and files are compared. */
        for (size_t i = 0; !leaf->bound && i < n; i++)
            if (isnan(piece.f64[i])) piece.f64[i] = NAN;
        fwrite(&piece, width, n, stream);
    }
    return 0;
}

/* A stream for a new file beside the target, whose name is left in `temporary`. */
static FILE *open_beside(const char *target, char **temporary) {
    const char *slash = strrchr(target, '/');
    int folder = slash ? (int)(slash + 1 - target) : 0;
    size_t room = (size_t)folder + 64;
    if (!(*temporary = malloc(room))) return NULL;
    snprintf(*temporary, room, "%.*s.presk-%ld-%" PRId64 ".tmp", folder, target, (long)getpid(),
             presk_nanoseconds());
    return fopen(*temporary, "wbx");
}

static void write_header(FILE *stream, const char *type, const char *const *names, uint32_t nleaves,
                         uint64_t count) {
    uint32_t length = (uint32_t)strlen(type), table = 0;
    fwrite(names ? "PSKD\3" : "PSKD\1", 1, 6, stream);
    fwrite(&length, sizeof length, 1, stream);
    fwrite(type, 1, length, stream);
    fwrite(&count, sizeof count, 1, stream);
    if (!names) return;
    fwrite(&nleaves, sizeof nleaves, 1, stream);
    for (size_t i = 0; i < nleaves; i++) fputc(PRESK_F64, stream), table += (uint32_t)strlen(names[i]) + 1;
    fwrite(&table, sizeof table, 1, stream);
    for (size_t i = 0; i < nleaves; i++) fprintf(stream, "%s\n", names[i]);
}

static int write_file(const char *path, const char *type, const char *const *names,
                      const presk_leaf *leaves, size_t nleaves, size_t count, const void *const *src,
                      const presk_dtype *dtypes) {
    struct stat status;
    /* A link is written through, and a device or a pipe directly. */
    char *resolved = realpath(path, NULL), *temporary = NULL;
    const char *target = resolved ? resolved : path;
    int is_direct = !stat(path, &status) && !S_ISREG(status.st_mode), failed = 0;
    FILE *stream = is_direct ? fopen(path, "wb") : open_beside(target, &temporary);
    int is_whole = stream != NULL;
    if (stream) {
        write_header(stream, type, names, (uint32_t)nleaves, count);
        for (size_t k = 0; !failed && k < count * nleaves; k++) {
            size_t i = k % nleaves, before = k / nleaves * leaves[i].n * presk_size_of(dtypes[i]);
            failed = write_leaf(stream, &leaves[i], (const char *)src[i] + before, dtypes[i]);
        }
        is_whole = !fflush(stream) && !ferror(stream) && (is_direct || !fsync(fileno(stream)));
        is_whole &= !fclose(stream);
    }
    if (!failed && (!is_whole || (temporary && rename(temporary, target))))
        failed = presk_fail(9003, "cannot write %s: %s", path, strerror(errno));
    if (failed && stream && temporary) remove(temporary);
    free(resolved);
    free(temporary);
    return failed;
}

int presk_write(const char *path, const char *type, const presk_leaf *leaves, size_t nleaves,
                size_t count, const void *const *src, const presk_dtype *dtypes) {
    return write_file(path, type, NULL, leaves, nleaves, count, src, dtypes);
}

int presk_write_weights(const char *path, const char *type, const char *const *names,
                        const presk_leaf *leaves, size_t nleaves, const void *const *src,
                        const presk_dtype *dtypes) {
    return write_file(path, type, names, leaves, nleaves, 1, src, dtypes);
}

int presk_spare_input(const char *output, const char *input) {
    struct stat written, read;
    if (!output || !input || stat(output, &written) || stat(input, &read)) return 0;
    if (!S_ISREG(read.st_mode) || written.st_dev != read.st_dev || written.st_ino != read.st_ino) return 0;
    return presk_fail(9003, "cannot write %s: it is the input %s", output, input);
}
