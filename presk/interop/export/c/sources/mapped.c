/* The compressed leaves of a weights file, which are mapped where they lie. */
enum { COMPRESSED_CODE = 64, COMPRESSED_ALIGNMENT = 64, MOST_AXES = 32, MOST_MATRICES = 1 << 16 };

/* A leaf's lengths, and how far apart its elements are along each axis. */
typedef struct {
    int rank;
    int64_t lengths[MOST_AXES], strides[MOST_AXES];
} leaf_shape;

/* From a name such as "layers.w 3,4,4". */
static leaf_shape shape_of(const char *name) {
    leaf_shape shape = {0};
    for (char *at = strchr(name, ' '); *at && at[1] && shape.rank < MOST_AXES;)
        shape.lengths[shape.rank++] = strtoll(at + 1, &at, 10);
    for (int64_t axis = shape.rank - 1, stride = 1; axis >= 0; stride *= shape.lengths[axis--]) shape.strides[axis] = stride;
    return shape;
}

/* Whether its levels are those of its grid. The normal ones, from 2 bits up, are known by a digest. */
static int has_its_levels(const presk_matrix *m) {
    static const uint64_t digests_of_normal[] = {0xc55ae97b17e54de0u, 0x3b1e0908b80dc668u, 0x2e436f993bf25324u,
                                                 0x278ba3c49426313eu, 0x2e6a611d7da9b34du};
    uint64_t digest = 0;
    int is_even = 1;
    for (int k = 0; k < 1 << PRESK_TABLE_BITS; k++) {
        digest = digest * 257 + (uint8_t)m->levels[k];
        is_even &= m->levels[k] == k % (1 << m->bits) - (1 << (m->bits - 1));
    }
    return m->grid && m->bits <= PRESK_TABLE_BITS ? digest == digests_of_normal[m->bits - 2] : is_even;
}

static int is_possible(const presk_matrix *m) {
    if (m->bits < 2 || m->bits > 8 || m->group < PRESK_CHUNK || m->group > PRESK_LARGEST_GROUP || m->group % PRESK_CHUNK) return 0;
    if (m->rotation < 1 || m->rotation > PRESK_LONGEST_RUN || m->rotation & (m->rotation - 1)) return 0;
    if ((m->has_gains | m->grid) & ~1 || m->unused[0] | m->unused[1] | m->unused[2] | m->unused[3]) return 0;
    /* Halving is exact, so neither the caller's rounding mode nor a library decides this. */
    float norm = m->rotation & 0xAAA ? 0x1.6a09e6p-1f : 1;
    for (int run = m->rotation; run >= 4; run /= 4) norm /= 2;
    return m->norm == norm && has_its_levels(m);
}

/* The bytes that it takes, or 0 if a matrix is impossible or lies elsewhere than after the last. */
static uint64_t compressed_bytes(const presk_compressed *leaf) {
    const presk_matrix *m = (const presk_matrix *)(leaf + 1);
    const int64_t depth = presk_padded(leaf->weights.depth), panels = presk_padded(leaf->weights.columns) / PRESK_PANEL;
    int64_t end = (int64_t)(sizeof *leaf + leaf->count * sizeof *m);
    for (uint64_t k = 0; k < leaf->count; k++, m++) {
        if (!is_possible(m) || leaf->weights.depth % m->rotation || m->start != end) return 0;
        end += (m->has_gains ? 2 * depth : 0) + panels * presk_bytes_before(m, depth);
    }
    return (uint64_t)end;
}

/* It asks of a leaf all that Presk does. */
static int is_sound(const presk_compressed *leaf, uint64_t bytes, const leaf_shape *shape) {
    if (bytes < sizeof *leaf || leaf->stacks >= (uint64_t)shape->rank) return 0;
    const uint64_t axes = (uint64_t)1 << shape->rank, contracted = leaf->contracted, first = contracted & -contracted;
    if (contracted >= axes || !(first >> leaf->stacks)) return 0;
    presk_compressed wanted = {.weights = {.dtype = PRESK_COMPRESSED, .bits = 8, .transposed = contracted + first == axes},
                               .stacks = leaf->stacks, .contracted = contracted};
    int64_t count = 1, columns = 1, depth = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        *(axis < (int)leaf->stacks ? &count : contracted >> axis & 1 ? &depth : &columns) *= shape->lengths[axis];
    wanted.count = (uint64_t)count, wanted.weights.columns = columns, wanted.weights.depth = wanted.weights.group = depth;
    if (memcmp(leaf, &wanted, sizeof wanted) || !count || !columns || !depth || count > MOST_MATRICES) return 0;
    return leaf->count < bytes / sizeof(presk_matrix) && compressed_bytes(leaf) == bytes;
}

/* Whether its depth lies wholly before its columns, or wholly after them. */
static int is_plain(const presk_compressed *leaf) {
    const uint64_t contracted = leaf->contracted >> leaf->stacks;
    return leaf->weights.transposed || !(contracted & (contracted + 1));
}

static void unmap_bytes(const void *leaf, uint64_t bytes) {
    const size_t before = (uintptr_t)leaf % (size_t)sysconf(_SC_PAGESIZE);
    munmap((char *)leaf - before, before + bytes);
}

static int map_leaf(presk_file *file, size_t number, const void **leaf) {
    const char *name = file->names ? file->names[number] : "";
    const int length = (int)strcspn(name, " ");
    const uint64_t bytes = file->compressed[number];
    if (!bytes) return presk_fail(9005, "`%.*s` is not compressed in %s, and this program reads it so", length, name, file->path);
    const uint64_t start = file->start + file->places[number], before = start % (uint64_t)sysconf(_SC_PAGESIZE);
    const char *map = mmap(NULL, before + bytes, PROT_READ, MAP_SHARED, fileno(file->stream), (off_t)(start - before));
    if (map == MAP_FAILED) return presk_fail(9003, "cannot map %s: %s", file->path, strerror(errno));
    const leaf_shape shape = shape_of(name);
    if (is_sound(*leaf = map + before, bytes, &shape)) return 0;
    unmap_bytes(*leaf, bytes);
    return presk_fail(9005, "`%.*s` in %s is damaged", length, name, file->path);
}

int presk_map(presk_file *file, const void **leaf) { return map_leaf(file, file->next++ % file->nleaves, leaf); }

void presk_unmap(const void *leaf) { unmap_bytes(leaf, compressed_bytes(leaf)); }

/* Where the dense leaf has this position, counted row-major along the axes whose bits are set. */
static int64_t offset_along(const leaf_shape *shape, uint64_t axes, int64_t position) {
    int64_t offset = 0;
    for (int axis = shape->rank - 1; position; axis--) {
        if (!(axes >> axis & 1)) continue;
        offset += position % shape->lengths[axis] * shape->strides[axis];
        position /= shape->lengths[axis];
    }
    return offset;
}

/* The reals that a leaf denotes. */
static void expand_leaf(const presk_compressed *leaf, const char *name, char *to, presk_dtype dtype) {
    const presk_weights *w = &leaf->weights;
    const leaf_shape shape = shape_of(name);
    const uint64_t mode = presk_enter_float_mode(), contracted = leaf->contracted;
    const int64_t size = (int64_t)presk_size_of(dtype);
    float values[PRESK_LONGEST_RUN];
    for (int64_t line = 0; line < (int64_t)leaf->count * w->columns; line++) {
        presk_spot at = presk_spot_in(w, line / w->columns, line % w->columns, 0);
        char *first = to + offset_along(&shape, ~contracted, line) * size;
        for (const int64_t run = presk_run_of(at.m); at.k < w->depth; at.k += run) {
            presk_expand_run(at, values);
            for (int64_t k = at.k; k < at.k + run && k < w->depth; k++)
                presk_convert(first + offset_along(&shape, contracted, k) * size, dtype, values + k - at.k, PRESK_F32, 1);
        }
    }
    presk_leave_float_mode(mode);
}

static int read_compressed(presk_file *file, size_t number, void *dst, presk_dtype dtype) {
    const void *leaf;
    int failed = map_leaf(file, number, &leaf);
    if (failed) return failed;
    expand_leaf(leaf, file->names[number], dst, dtype);
    presk_unmap(leaf);
    return 0;
}
