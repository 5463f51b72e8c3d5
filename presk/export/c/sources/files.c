/* .psk.d files: "PSKD", a version, a type's text, a count of samples, in version 2 an encoding for
 * each leaf, and then the samples. All numbers are little-endian. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Presk's files and packed weights need a little-endian machine"
#endif

enum { PIECE = 4096, SHOWN_TYPE = 200 };

static size_t element_width(const presk_leaf *leaf, int encoding) {
    if (!leaf->bound) return presk_size_of((presk_dtype)encoding);
    return leaf->bound <= 1u << 8 ? 1 : leaf->bound <= 1u << 16 ? 2 : leaf->bound <= 1ull << 32 ? 4 : 8;
}

static int take_bytes(presk_file *file, void *dst, size_t bytes, const char *part) {
    if (fread(dst, 1, bytes, file->stream) == bytes) return 0;
    if (ferror(file->stream)) return presk_fail(9003, "cannot read %s: %s", file->path, strerror(errno));
    return presk_fail(9003, "%s ends early, inside its %s", file->path, part);
}

static int check_type(presk_file *file, const char *type, uint64_t size) {
    uint32_t length;
    int failed = take_bytes(file, &length, sizeof length, "header");
    if (failed) return failed;
    if (length > size - 10) return presk_fail(9003, "%s ends early, inside its type", file->path);
    size_t compared = length == strlen(type) || length < SHOWN_TYPE ? length : SHOWN_TYPE;
    char *found = calloc(compared + 1, 1);
    if (!found) return presk_fail(7001, "there is no memory to read %s", file->path);
    failed = take_bytes(file, found, compared, "type");
    if (!failed && (length != strlen(type) || memcmp(found, type, length)))
        failed = presk_fail(9005, "%s holds `%.*s`, and this program reads `%.*s`", file->path,
                            SHOWN_TYPE, found, SHOWN_TYPE, type);
    free(found);
    return failed;
}

static int read_encodings(presk_file *file) {
    uint32_t count;
    int failed = take_bytes(file, &count, sizeof count, "header");
    if (!failed && count != file->nleaves)
        failed = presk_fail(9005, "%s has %" PRIu32 " leaves, and this program reads %zu", file->path,
                            count, file->nleaves);
    if (!failed) failed = take_bytes(file, file->encodings, count, "encodings");
    for (size_t i = 0; !failed && i < count; i++) {
        if (file->encodings[i] > PRESK_BF16)
            return presk_fail(9002, "%s has the unknown encoding code %d", file->path, file->encodings[i]);
        if (file->encodings[i] && file->leaves[i].bound)
            return presk_fail(9005, "%s gives a real encoding to the indices of leaf %zu", file->path, i);
    }
    return failed;
}

static int read_header(presk_file *file, const char *type, uint64_t size) {
    char magic[4];
    uint16_t version;
    size_t found = fread(magic, 1, sizeof magic, file->stream);
    if (memcmp(magic, "PSKD", found)) return presk_fail(9002, "%s is not a .psk.d file", file->path);
    int failed = take_bytes(file, &version, sizeof version, "header");
    if (!failed && version != 1 && version != 2)
        return presk_fail(9002, "%s has version %d; the known ones are 1 and 2", file->path, version);
    if (!failed) failed = check_type(file, type, size);
    if (!failed) failed = take_bytes(file, &file->count, sizeof file->count, "header");
    if (!failed && version == 2) failed = read_encodings(file);
    if (failed) return failed;

    for (size_t i = 0; i < file->nleaves; i++)
        file->sample_bytes += file->leaves[i].n * element_width(&file->leaves[i], file->encodings[i]);
    file->start = (uint64_t)ftello(file->stream);
    uint64_t held = size - file->start, needed;
    int is_cut = __builtin_mul_overflow(file->count, file->sample_bytes, &needed) || held < needed;
    if (!is_cut && held == needed) return 0;
    return presk_fail(is_cut ? 9003 : 9005,
                      "%s %s: it has %" PRIu64 " bytes after its header, for %" PRIu64 " x %" PRIu64
                      " at this program's dimensions",
                      file->path, is_cut ? "ends early" : "is too long", held, file->count,
                      file->sample_bytes);
}

int presk_open(presk_file *file, const char *path, const char *type, const presk_leaf *leaves,
               size_t nleaves) {
    struct stat status;
    *file = (presk_file){.path = path, .leaves = leaves, .nleaves = nleaves};
    /* Opening a pipe could wait for ever, so the kind of file is asked first. */
    int is_found = !stat(path, &status);
    if (is_found && !S_ISREG(status.st_mode))
        return presk_fail(9002, "cannot open %s: it is not a regular file", path);
    if (!is_found || !(file->stream = fopen(path, "rb")))
        return presk_fail(9002, "cannot open %s: %s", path, strerror(errno));
    file->encodings = calloc(nleaves + 1, 1);
    int failed = file->encodings ? read_header(file, type, (uint64_t)status.st_size)
                                 : presk_fail(7001, "there is no memory to read %s", path);
    if (failed) presk_close(file);
    return failed;
}

int presk_open_one(presk_file *file, const char *path, const char *type, const presk_leaf *leaves,
                   size_t nleaves) {
    int failed = presk_open(file, path, type, leaves, nleaves);
    if (failed || file->count == 1) return failed;
    presk_close(file);
    return presk_fail(file->count ? 9005 : 9003, "%s has %" PRIu64 " samples, and not one", path,
                      file->count);
}

void presk_close(presk_file *file) {
    if (file->stream) fclose(file->stream);
    free(file->encodings);
    file->stream = NULL, file->encodings = NULL;
}

typedef union {
    double f64[PIECE];
    float f32[PIECE];
    uint16_t bf16[PIECE];
    int64_t i64[PIECE];
    unsigned char bytes[8 * PIECE];
} file_piece;

int presk_read(presk_file *file, void *dst, presk_dtype dtype) {
    size_t number = file->next++ % file->nleaves;
    const presk_leaf *leaf = &file->leaves[number];
    presk_dtype encoding = (presk_dtype)file->encodings[number];
    size_t width = element_width(leaf, encoding);
    if (!leaf->bound && encoding == dtype) return take_bytes(file, dst, leaf->n * width, "data");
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
        presk_convert((char *)dst + done * presk_size_of(dtype), dtype, &piece,
                      leaf->bound ? PRESK_I64 : encoding, n);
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

int presk_write(const char *path, const char *type, const presk_leaf *leaves, size_t nleaves,
                size_t count, const void *const *src, const presk_dtype *dtypes) {
    struct stat status;
    /* A link is written through, and a device or a pipe directly. */
    char *resolved = realpath(path, NULL), *temporary = NULL;
    const char *target = resolved ? resolved : path;
    int is_direct = !stat(path, &status) && !S_ISREG(status.st_mode), failed = 0;
    FILE *stream = is_direct ? fopen(path, "wb") : open_beside(target, &temporary);
    int is_whole = stream != NULL;
    if (stream) {
        uint32_t length = (uint32_t)strlen(type);
        uint64_t samples = count;
        fwrite("PSKD\1", 1, 6, stream);
        fwrite(&length, sizeof length, 1, stream);
        fwrite(type, 1, length, stream);
        fwrite(&samples, sizeof samples, 1, stream);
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
