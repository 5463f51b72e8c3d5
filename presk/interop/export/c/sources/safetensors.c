/* safetensors files: an 8-byte length, a JSON header of that length, and the tensors' bytes.
 *
 * The header is parsed where it lies. Each json_ function moves *at past what it takes, and gives 0
 * if that is not there. */
enum { MOST_DIGITS = 19 };

static int json_mark(char **at, char mark) {
    *at += strspn(*at, " \t\r\n");
    return **at == mark && ++*at;
}

static int json_hex(char **at, uint32_t *unit) {
    char digits[5] = {0};
    if (strspn(*at, "0123456789abcdefABCDEF") < 4) return 0;
    *unit = (uint32_t)strtoul(memcpy(digits, *at, 4), NULL, 16);
    *at += 4;
    return 1;
}

/* What follows a \u, which is put at *out in UTF-8. */
static int json_code_point(char **at, char **out) {
    uint32_t point, low;
    if (!json_hex(at, &point)) return 0;
    if (point >> 10 == 0xD800 >> 10) {
        if (strncmp(*at, "\\u", 2) || (*at += 2, !json_hex(at, &low)) || low >> 10 != 0xDC00 >> 10) return 0;
        point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
    }
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    /* A NUL would end the text early, and no path has a question mark. */
    *(*out)++ = (char)(more ? 0xFF80 >> more | point >> 6 * more : point ? point : '?');
    while (more--) *(*out)++ = (char)(0x80 | (point >> 6 * more & 0x3F));
    return 1;
}

static int json_string(char **at, char **text) {
    static const char SPELT[] = "\"\\/bfnrt", MEANT[] = "\"\\/\b\f\n\r\t";
    if (!json_mark(at, '"')) return 0;
    char *out = *text = *at;
    for (char c; (c = **at) && ++*at;) {
        if (c == '"') return *out = 0, 1;
        if (c != '\\') *out++ = c;
        else if (!(c = **at) || (++*at, c == 'u' ? !json_code_point(at, &out) : !strchr(SPELT, c))) return 0;
        else if (c != 'u') *out++ = MEANT[strchr(SPELT, c) - SPELT];
    }
    return 0;
}

/* A list of at most `most` naturals. */
static int json_naturals(char **at, uint64_t *numbers, size_t most, size_t *count) {
    *count = 0;
    if (!json_mark(at, '[')) return 0;
    if (json_mark(at, ']')) return 1;
    do {
        *at += strspn(*at, " \t\r\n");
        size_t digits = strspn(*at, "0123456789");
        if (!digits || digits > MOST_DIGITS || *count == most) return 0;
        numbers[(*count)++] = strtoull(*at, at, 10);
    } while (json_mark(at, ','));
    return json_mark(at, ']');
}

static int json_metadata(char **at) {
    char *text;
    if (!json_mark(at, '{')) return !strncmp(*at, "null", 4) && (*at += 4);
    if (json_mark(at, '}')) return 1;
    do {
        if (!json_string(at, &text) || !json_mark(at, ':') || !json_string(at, &text)) return 0;
    } while (json_mark(at, ','));
    return json_mark(at, '}');
}

/* `shape` is spelt as in a table of leaves. */
typedef struct {
    char *dtype, shape[MOST_AXES * (MOST_DIGITS + 1) + 1];
    uint64_t offsets[2];
} tensor_entry;

static int json_entry(char **at, tensor_entry *entry) {
    uint64_t lengths[MOST_AXES];
    size_t axes = SIZE_MAX, offsets = 0;
    char *member, *end = entry->shape;
    entry->dtype = NULL, *end = 0;
    if (!json_mark(at, '{')) return 0;
    do {
        if (!json_string(at, &member) || !json_mark(at, ':')) return 0;
        int is_read = !strcmp(member, "dtype")          ? json_string(at, &entry->dtype)
                      : !strcmp(member, "shape")        ? json_naturals(at, lengths, MOST_AXES, &axes)
                      : !strcmp(member, "data_offsets") ? json_naturals(at, entry->offsets, 2, &offsets)
                                                        : 0;
        if (!is_read) return 0;
    } while (json_mark(at, ','));
    if (!json_mark(at, '}') || !entry->dtype || axes == SIZE_MAX || offsets != 2) return 0;
    for (size_t k = 0; k < axes; k++) end += sprintf(end, "%s%" PRIu64, k ? "," : "", lengths[k]);
    return 1;
}

static int place_tensor(presk_file *file, size_t leaf, const char *name, const tensor_entry *entry,
                        uint64_t held) {
    static const struct {
        const char *dtype;
        unsigned char encoding;
    } REALS[] = {{"F64", PRESK_F64}, {"F32", PRESK_F32}, {"BF16", PRESK_BF16}, {"F16", PRESK_F16}};
    for (size_t k = 0; k < sizeof REALS / sizeof *REALS; k++) {
        if (strcmp(entry->dtype, REALS[k].dtype)) continue;
        uint64_t begin = entry->offsets[0], end = entry->offsets[1];
        uint64_t bytes = file->leaves[leaf].n * element_width(&file->leaves[leaf], REALS[k].encoding);
        if (end < begin || end - begin != bytes)
            return presk_fail(9002, "the bytes of `%s` in %s contradict its shape", name, file->path);
        if (end > held) return presk_fail(9003, "%s ends early, inside `%s`", file->path, name);
        file->encodings[leaf] = REALS[k].encoding, file->places[leaf] = begin, file->sample_bytes += bytes;
        return 0;
    }
    return presk_fail(9005, "`%s` in %s holds %s, and not F64, F32, F16 or BF16", name, file->path,
                      entry->dtype);
}

static int place_tensors(presk_file *file, char *at, const char *const *names, uint64_t held) {
    unsigned char is_taken[file->nleaves + 1];
    memset(is_taken, 0, sizeof is_taken);
    size_t leaf = 0;
    int is_sound = json_mark(&at, '{');
    for (int is_first = 1; is_sound && !json_mark(&at, '}'); is_first = 0) {
        char *name;
        tensor_entry entry;
        is_sound = (is_first || json_mark(&at, ',')) && json_string(&at, &name) && json_mark(&at, ':');
        if (is_sound && !strcmp(name, "__metadata__")) is_sound = json_metadata(&at);
        else if (is_sound && (is_sound = json_entry(&at, &entry))) {
            int failed = take_leaf(file->path, name, entry.shape, names, file->nleaves, is_taken, &leaf);
            if (failed || (failed = place_tensor(file, leaf, name, &entry, held))) return failed;
        }
    }
    if (!is_sound || !json_mark(&at, 0)) return presk_fail(9002, "the header of %s is damaged", file->path);
    int failed = check_all_taken(file->path, names, file->nleaves, is_taken);
    if (failed || file->sample_bytes == held) return failed;
    return presk_fail(9002, "the tensors of %s do not fill it exactly", file->path);
}

static int read_safetensors(presk_file *file, const char *const *names, uint64_t size) {
    uint64_t length;
    char *header = NULL;
    rewind(file->stream);
    int failed = take_bytes(file, &length, sizeof length, "header");
    if (!failed) failed = take_text(file, &header, length, size, "header");
    if (!failed) {
        file->count = 1, file->start = sizeof length + length;
        failed = place_tensors(file, header, names, size - file->start);
    }
    free(header);
    return failed;
}
