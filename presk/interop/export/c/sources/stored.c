/* Reading a file's leaves into the forms in which launches take them. */
static size_t integer_bytes(const presk_stored *stored) {
    return (stored->leaf.n * (size_t)stored->channels.bits + 7) / 8;
}

static size_t scale_bytes(const presk_stored *stored) {
    const presk_channels *c = &stored->channels;
    return (size_t)(c->outer * runs_of(c) * c->inner) * sizeof(float);
}

/* Puts one matrix where presk_weight_at finds it. `x` is the leaf, or its integers. */
static void pack_matrix(presk_weights *w, int64_t matrix, const void *x, const float *scales) {
    uint32_t *words = (uint32_t *)(w + 1) + matrix * w->matrix_words;
    int is_scaled = w->dtype == PRESK_I64;
    int64_t groups = (w->depth + w->group - 1) / w->group, first = matrix * w->columns * w->depth;
    for (int64_t start = 0; start < w->columns; start += PRESK_PANEL, words += w->panel_words) {
        for (int64_t k = 0; k < w->depth; k++) {
            int64_t number = k / w->group, bit = k % w->group * w->bits;
            uint32_t *group = words + number * w->group_words;
            uint32_t *row = group + (bit / 32 + is_scaled) * PRESK_PANEL;
            for (int64_t j = 0, column = start; j < PRESK_PANEL && column < w->columns; j++, column++) {
                int64_t e = first + (w->transposed ? column * w->depth + k : k * w->columns + column);
                uint32_t bits = 0;
                if (is_scaled) bits = (uint32_t)integer_at(x, w->bits, e) & ((1u << w->bits) - 1);
                else memcpy(&bits, (const char *)x + e * (w->bits / 8), (size_t)w->bits / 8);
                row[j] |= bits << bit % 32;
                if (!is_scaled || bit) continue;
                e = w->transposed ? column * groups + number : number * w->columns + column;
                group[j] = presk_bits_of_float(scales[matrix * groups * w->columns + e]);
            }
        }
    }
}

static void *packed(presk_arena *arena, const presk_stored *stored, const presk_held *dense) {
    const presk_weights *header = &stored->panels;
    int64_t matrices = (int64_t)stored->leaf.n / (header->columns * header->depth);
    size_t bytes = sizeof *header + (size_t)(matrices * header->matrix_words) * sizeof(uint32_t);
    presk_weights *w = memset(presk_alloc(arena, bytes), 0, bytes);
    *w = *header;
    for (int64_t matrix = 0; matrix < matrices; matrix++) pack_matrix(w, matrix, dense->data, dense->scales);
    return w;
}

/* Its widths need not be those of the export, unless the arena has to hold it. */
static int map_stored(presk_arena *arena, presk_file *file, const presk_stored *stored, presk_held *held) {
    const size_t number = file->next, reals = (stored->leaf.n * sizeof(float) + ARENA_LINE - 1) / ARENA_LINE * ARENA_LINE;
    const void *leaf;
    int failed = presk_map(file, &leaf);
    if (failed) return failed;
    const uint64_t bytes = file->compressed[number];
    const int has_its_axes = is_plain(leaf) && !memcmp(leaf, &stored->panels, sizeof stored->panels);
    if (!has_its_axes || (stored->form == PRESK_BOTH && bytes > stored->compressed))
        failed = presk_fail(9005, "`%s` of %s is compressed otherwise than this program reads it", stored->path, file->path);
    held->data = (void *)leaf;
    if (!failed && stored->form == PRESK_MAPPED) return 0;
    if (!failed) {
        expand_leaf(leaf, file->names[number], held->data = presk_alloc(arena, reals + bytes), PRESK_F32);
        memcpy((char *)held->data + reals, leaf, bytes);
    }
    presk_unmap(leaf);
    return failed;
}

static int read_stored(presk_arena *arena, presk_file *file, const presk_stored *stored, presk_held *held) {
    size_t n = stored->leaf.n, bytes = n * presk_size_of(stored->dtype);
    int bits = stored->channels.bits;
    *held = (presk_held){NULL, NULL};
    if (stored->form == PRESK_DENSE) return presk_read(file, held->data = presk_alloc(arena, bytes), stored->dtype);
    if (stored->form == PRESK_MAPPED || stored->form == PRESK_BOTH) return map_stored(arena, file, stored, held);

    /* The leaf's other forms last only until the next leaf is read. */
    presk_arena spare;
    size_t room = bits ? n * sizeof(double) + integer_bytes(stored) + scale_bytes(stored) : bytes;
    int failed = presk_arena_init(&spare, room + 3 * ARENA_LINE);
    if (failed) return failed;
    presk_held made = {presk_alloc(&spare, bits ? n * sizeof(double) : bytes), NULL};
    failed = presk_read(file, made.data, bits ? PRESK_F64 : stored->dtype);
    if (!failed && bits) {
        const double *reals = made.data;
        presk_arena *home = stored->form == PRESK_INTEGERS ? arena : &spare;
        made.data = presk_alloc(home, integer_bytes(stored));
        made.scales = presk_alloc(home, scale_bytes(stored));
        failed = presk_quantize_groups(made.data, made.scales, reals, &stored->channels);
        if (failed) presk_fail(failed, "`%s` of %s: %s", stored->path, file->path, presk_error());
    }
    if (!failed && stored->form == PRESK_INTEGERS) *held = made;
    if (!failed && stored->form == PRESK_PANELS) held->data = packed(arena, stored, &made);
    if (!failed && stored->form == PRESK_DEQUANTIZED)
        presk_dequantize(&(presk_team){.threads = 1}, held->data = presk_alloc(arena, bytes), made.data,
                         made.scales, &stored->channels, 0, (int64_t)n);
    presk_arena_free(&spare);
    return failed;
}

int presk_load_contents(presk_arena *arena, const char *path, const presk_contents *contents,
                        presk_held *held) {
    presk_leaf leaves[contents->count + 1];
    memset(leaves, 0, sizeof leaves);
    for (size_t i = 0; i < contents->count; i++) leaves[i] = contents->leaves[i].leaf;
    presk_file file;
    int failed = presk_open_weights(&file, path, contents->type, contents->names, leaves, contents->count);
    for (size_t i = 0; !failed && i < contents->count; i++)
        failed = read_stored(arena, &file, &contents->leaves[i], &held[i]);
    presk_close(&file);
    return failed;
}

int presk_write_contents(const char *path, const presk_contents *contents, const void *const *src) {
    presk_leaf leaves[contents->count + 1];
    presk_dtype dtypes[contents->count + 1];
    memset(leaves, 0, sizeof leaves);
    memset(dtypes, 0, sizeof dtypes);
    for (size_t i = 0; i < contents->count; i++)
        leaves[i] = contents->leaves[i].leaf, dtypes[i] = contents->leaves[i].dtype;
    return presk_write(path, contents->type, leaves, contents->count, 1, src, dtypes);
}
