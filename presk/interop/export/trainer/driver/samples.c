/* The samples and the key of each call. Both are functions of the step, so a state holds neither.
 */
#include "trainer.h"

enum { SWAPS = 1024 };

int open_samples(dataset *data, const char *path) {
    data->epoch = 0;
    int failed =
        presk_open(&data->file, path, RUN.sample_type, RUN.sample_leaves, RUN.column_count);
    if (failed || data->file.count == RUN.samples) return failed;
    return presk_fail(9005,
                      "%s has %" PRIu64 " samples, and this program was exported for %" PRIu64,
                      path, data->file.count, RUN.samples);
}

uint64_t epoch_of(uint64_t t) { return (t - 1) / RUN.per_epoch + 1; }

static void shuffle(uint64_t *order, uint64_t epoch) {
    presk_key key;
    uint64_t words[SWAPS];
    presk_key_expand(&key, RUN.shuffle_seed);
    presk_key_stream(&key, epoch - 1, &key);
    for (uint64_t i = 0; i < RUN.samples; i++) order[i] = i;
    for (uint64_t swap = 0, i = RUN.samples - 1; i > 0; swap++, i--) {
        if (swap % SWAPS == 0)
            presk_words(key.bytes, (int64_t)swap, i < SWAPS ? (int64_t)i : SWAPS, words);
        uint64_t j = words[swap % SWAPS] % (i + 1), moved = order[i];
        order[i] = order[j], order[j] = moved;
    }
}

/* Puts a sample of the file at one position of the `batch` axes. */
static int load_sample(presk_file *file, char *arena, uint64_t number, size_t position) {
    size_t count = RUN.batch / RUN.replicas;
    char *sample = arena + RUN.sample.offset;
    if (fseeko(file->stream, (off_t)(file->start + number * file->sample_bytes), SEEK_SET))
        return presk_fail(9003, "cannot read %s: %s", file->path, strerror(errno));
    for (const column *c = RUN.columns; c < RUN.columns + RUN.column_count; c++) {
        int failed = presk_read(file, sample, c->at.dtype);
        if (failed) return presk_fail(failed, "sample %" PRIu64 ": %s", number, presk_error());
        size_t row = c->outer ? bytes_of(c->at) / count / c->outer : 0;
        for (size_t k = 0; k < c->outer; k++)
            memcpy(arena + c->at.offset + (k * count + position) * row, sample + k * row, row);
    }
    return 0;
}

/* The samples of one call, from place `first` of an order on, or of the file. */
static int load_samples(dataset *data, char *arena, const uint64_t *order, uint64_t first) {
    int failed = 0;
    for (size_t j = 0; !failed && j < RUN.batch / RUN.replicas; j++)
        failed = load_sample(&data->file, arena, order ? order[first + j] : first + j, j);
    return failed;
}

static int load_probe(dataset *data, char *arena, uint64_t shard) {
    /* The key that `presk run` makes for the second argument. */
    presk_key key;
    presk_key_from_seed(&key, RUN.seed);
    presk_key_stream(&key, 1, &key);
    memcpy(arena + RUN.key.offset, &key, sizeof key);
    return load_samples(data, arena, NULL, shard * (RUN.batch / RUN.replicas));
}

int load_shard(dataset *data, char *arena, uint64_t t, uint64_t shard) {
    if (!t) return load_probe(data, arena, shard);
    uint64_t *order = RUN.shuffles ? (uint64_t *)(arena + RUN.order.offset) : NULL;
    if (order && data->epoch != epoch_of(t)) shuffle(order, data->epoch = epoch_of(t));
    presk_key key;
    presk_key_from_seed(&key, RUN.seed);
    presk_key_child(&key, t, &key);
    if (RUN.replicas > 1) presk_key_stream(&key, shard, &key);
    memcpy(arena + RUN.key.offset, &key, sizeof key);
    uint64_t first = (t - 1) % RUN.per_epoch * RUN.batch + shard * (RUN.batch / RUN.replicas);
    return load_samples(data, arena, order, first);
}
