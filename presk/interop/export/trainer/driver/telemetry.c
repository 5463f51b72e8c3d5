/* Records of a run, as JSON lines. They copy values that launches have already produced. */
#include "trainer.h"

#include <ctype.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCHEMA "\"schema\":\"presk.train/1\""

static int unwritten(const telemetry *log) {
    return presk_fail(9003, "cannot write %s: %s", log->path, strerror(errno));
}

static void spell(char *text, const unsigned char *bytes, size_t count) {
    for (size_t k = 0; k < count; k++) sprintf(text + 2 * k, "%02x", bytes[k]);
}

/* A run that was killed, or that filled the disk, may have left half a line. */
static int ends_torn(const char *path) {
    struct stat status;
    FILE *stream = !stat(path, &status) && S_ISREG(status.st_mode) ? fopen(path, "rb") : NULL;
    int is_torn = stream && !fseek(stream, -1, SEEK_END) && fgetc(stream) != '\n';
    if (stream) fclose(stream);
    return is_torn;
}

int open_telemetry(telemetry *log, const char *path, const char *run) {
    *log = (telemetry){.path = path};
    if (!path) return 0;
    if (run) {
        for (size_t k = 0; k < 32; k++) log->run[k] = (char)tolower((unsigned char)run[k]);
    } else {
        unsigned char fresh[16];
        FILE *source = fopen("/dev/urandom", "rb");
        int is_read = source && fread(fresh, sizeof fresh, 1, source);
        if (source) fclose(source);
        if (!is_read) return presk_fail(9003, "cannot read /dev/urandom; --run-id names the run");
        spell(log->run, fresh, sizeof fresh);
    }
    if (!(log->stream = fopen(path, "a"))) return unwritten(log);
    if (ends_torn(path)) fputc('\n', log->stream);
    return 0;
}

int close_telemetry(telemetry *log) {
    if (!log->stream) return 0;
    /* A pipe or a terminal cannot be synchronised. */
    int is_whole = !fsync(fileno(log->stream)) || errno == EINVAL || errno == ENOTSUP;
    is_whole &= !fclose(log->stream);
    log->stream = NULL;
    return is_whole ? 0 : unwritten(log);
}

static int begin(telemetry *log, const char *kind) {
    if (!log->stream) return 0;
    fprintf(log->stream, "{" SCHEMA ",\"run\":\"%s\",\"seq\":%" PRIu64 ",\"kind\":\"%s\"", log->run,
            log->seq++, kind);
    return 1;
}

static int end(telemetry *log) {
    fputs("}\n", log->stream);
    return fflush(log->stream) || ferror(log->stream) ? unwritten(log) : 0;
}

static void count_field(telemetry *log, const char *name, uint64_t value) {
    fprintf(log->stream, ",\"%s\":%" PRIu64, name, value);
}

static void real_field(telemetry *log, const char *name, double value, presk_dtype dtype) {
    union {
        double f64;
        float f32;
        uint16_t narrow;
        uint64_t bits;
    } stored = {.bits = 0};
    presk_convert(&stored, dtype, &value, PRESK_F64, 1);
    fprintf(log->stream, ",\"%s\":{\"type\":\"%s\",\"bits\":\"%0*" PRIx64 "\"}", name, presk_name_of(dtype),
            2 * (int)presk_size_of(dtype), stored.bits);
}

/* The bytes of the UTF-8 character that starts here, or 0 if none does. */
static int character_bytes(const unsigned char *c) {
    int n = *c < 0x80 ? 1 : *c < 0xC2 ? 0 : *c < 0xE0 ? 2 : *c < 0xF0 ? 3 : *c < 0xF5 ? 4 : 0;
    for (int k = 1; k < n; k++)
        if ((c[k] & 0xC0) != 0x80) return 0;
    if (n == 3 && (*c == 0xE0 ? c[1] < 0xA0 : *c == 0xED && c[1] > 0x9F)) return 0;
    if (n == 4 && (*c == 0xF0 ? c[1] < 0x90 : *c == 0xF4 && c[1] > 0x8F)) return 0;
    return n;
}

/* A byte that is not UTF-8 is written as Python reads it in a path. */
static void text_field(telemetry *log, const char *name, const char *text) {
    fprintf(log->stream, ",\"%s\":\"", name);
    for (const unsigned char *c = (const unsigned char *)text; *c;) {
        int n = character_bytes(c);
        if (n && *c >= ' ' && *c != '"' && *c != '\\') fwrite(c, 1, (size_t)n, log->stream);
        else fprintf(log->stream, "\\u%04x", n ? *c : 0xDC00 + *c);
        c += n ? n : 1;
    }
    fputc('"', log->stream);
}

void describe(void) { printf("{" SCHEMA ",\"kind\":\"configuration\",%s}\n", RUN.configuration); }

int record_start(telemetry *log, uint64_t updates) {
    if (!begin(log, "configuration")) return 0;
    fprintf(log->stream, ",%s", RUN.configuration);
    int failed = end(log);
    if (failed) return failed;
    begin(log, "restored");
    count_field(log, "updates", updates);
    return end(log);
}

int record_probe(telemetry *log, const char *stage, double loss, uint64_t launches) {
    if (!begin(log, "probe")) return 0;
    text_field(log, "stage", stage);
    real_field(log, "loss", loss, RUN.probe.dtype);
    count_field(log, "first", 0);
    count_field(log, "samples", RUN.batch / RUN.replicas * RUN.probed_shards);
    count_field(log, "launches", launches);
    return end(log);
}

int record_step(telemetry *log, const step_record *step) {
    if (!begin(log, "step")) return 0;
    count_field(log, "step", step->t);
    count_field(log, "epoch", epoch_of(step->t));
    real_field(log, "loss", step->loss, RUN.replicas > 1 ? PRESK_F64 : RUN.loss.dtype);
    real_field(log, "lr", step->rate, RUN.rate.dtype);
    real_field(log, "grad_norm", step->norm, PRESK_F64);
    if (RUN.scaler.n) real_field(log, "loss_scale", step->scale, PRESK_F64);
    real_field(log, "ms", step->ms, PRESK_F64);
    if (RUN.form != DIRECT) {
        real_field(log, "alpha", step->scalars[0], RUN.weights[0].dtype);
        real_field(log, "eps", step->scalars[1], RUN.weights[0].dtype);
    }
    return end(log);
}

int record_saved(telemetry *log, const checkpoint *made, uint64_t updates) {
    char checksum[2 * DIGEST + 1];
    if (!begin(log, "saved")) return 0;
    spell(checksum, made->checksum, DIGEST);
    text_field(log, "path", made->state);
    text_field(log, "weights", made->weights);
    count_field(log, "updates", updates);
    text_field(log, "checksum", checksum);
    return end(log);
}
