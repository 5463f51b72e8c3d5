/* The runtime of an exported program: its arena, its files, its integer weights and its keys.
 *
 * A function that returns an int gives 0, or the number of Presk's diagnostic, and presk_error()
 * then has the text. Link presk_rt.c and presk_libm.c, with -lm. */
#ifndef PRESK_RT_H
#define PRESK_RT_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "formats.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The text of this thread's last failure. */
const char *presk_error(void);
/* Sets that text, and returns the code. */
int presk_fail(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Memory that is handed out from the bottom up, in multiples of 64 bytes. */
typedef struct {
    char *base;
    size_t size, top, peak;
} presk_arena;

int presk_arena_init(presk_arena *arena, size_t size);
void presk_arena_free(presk_arena *arena);
/* An exhausted arena ends the program with a message. */
void *presk_alloc(presk_arena *arena, size_t bytes);
size_t presk_mark(const presk_arena *arena);
void presk_release(presk_arena *arena, size_t mark);

/* A type such as tf32, whose values an array of `container` holds. Converting to it rounds to it. */
#define PRESK_EMULATED(container, rounding) ((presk_dtype)((container) | (rounding) << 5))
size_t presk_size_of(presk_dtype dtype);
/* A real becomes an integer toward zero, saturating, and a NaN becomes 0. */
void presk_convert(void *dst, presk_dtype to, const void *src, presk_dtype from, size_t n);

/* `n` indices below `bound`, or `n` reals if it is 0. */
typedef struct {
    uint64_t bound;
    size_t n;
} presk_leaf;

/* Reads a .psk.d file of one sample, whose header spells exactly this type. */
int presk_load(const char *path, const char *type, const presk_leaf *leaves, size_t nleaves,
               void *const *dst, const presk_dtype *dtypes);
/* Writes a .psk.d file whole or not at all. src[i] has leaf i of all the samples. */
int presk_write(const char *path, const char *type, const presk_leaf *leaves, size_t nleaves,
                size_t count, const void *const *src, const presk_dtype *dtypes);

/* A .psk.d file that holds exactly `count` samples, read from one leaf to the next. */
typedef struct {
    FILE *stream;
    const char *path;
    const presk_leaf *leaves;
    size_t nleaves, next;
    unsigned char *encodings;
    uint64_t count, start, sample_bytes;
    uint64_t *places; /* Of weights: how far after `start` each leaf lies. */
    uint64_t *compressed; /* The bytes of each leaf that is compressed, or 0. */
    const char *const *names;
} presk_file;

/* A file that fails to open need not be closed. */
int presk_open(presk_file *file, const char *path, const char *type, const presk_leaf *leaves,
               size_t nleaves);
/* As presk_open, for a file that must have one sample. */
int presk_open_one(presk_file *file, const char *path, const char *type, const presk_leaf *leaves,
                   size_t nleaves);
/* Opens weights, as .psk.d or as safetensors, whose leaves are found by path in whichever order they
 * lie. names[i] is the path and the shape of leaf i, as in "layers.w 3,4,4". */
int presk_open_weights(presk_file *file, const char *path, const char *type, const char *const *names,
                       const presk_leaf *leaves, size_t nleaves);
int presk_read(presk_file *file, void *dst, presk_dtype dtype);
/* Maps the next leaf, which must be compressed, where presk_read would expand it. The map outlasts
 * the file's closing, until presk_unmap. */
int presk_map(presk_file *file, const void **leaf);
void presk_unmap(const void *leaf);
void presk_close(presk_file *file);
/* As presk_write, for weights under their names. */
int presk_write_weights(const char *path, const char *type, const char *const *names,
                        const presk_leaf *leaves, size_t nleaves, const void *const *src,
                        const presk_dtype *dtypes);
/* Fails if the two paths lead to one file. Either may be NULL. */
int presk_spare_input(const char *output, const char *input);

/* Integer weights, row-major. Element 2i of int4 is the low nibble of byte i. */
typedef struct {
    const int8_t *q;
    const float *s;
} presk_q8;
typedef struct {
    const uint8_t *q;
    const float *s;
} presk_q4;
/* The first two are for integers, and the others for the floating scaled formats. */
typedef enum { PRESK_ABSMAX, PRESK_POW2, PRESK_BY_TENSOR, PRESK_BY_ROW, PRESK_BY_MX, PRESK_BY_NV } presk_scheme;

/* Weights of the shape outer x k x inner, with one scale for each run of `group` along k. */
typedef struct {
    int64_t outer, k, inner, group;
    int bits;
    presk_scheme scheme;
    /* For a floating format: its elements' rounding, for presk_nearest, and the layers in `outer`. */
    int element;
    int64_t tensors;
} presk_channels;

int presk_quantize_groups(void *q, float *s, const double *w, const presk_channels *channels);
/* The same where a run is the whole of k. */
int presk_quantize(void *q, float *s, const double *w, int64_t outer, int64_t k, int64_t inner,
                   int bits, presk_scheme scheme);

typedef struct {
    uint8_t bytes[32];
} presk_key;

/* The key that --seed names is key 0 of the stream of the expanded seed. */
void presk_key_expand(presk_key *out, uint64_t seed);
void presk_key_from_seed(presk_key *out, uint64_t seed);
/* Key l of a key's stream. */
void presk_key_stream(const presk_key *key, uint64_t l, presk_key *out);
/* The key of step or token t. */
void presk_key_child(const presk_key *key, uint64_t t, presk_key *out);

/* Whether the text is nothing but the digits of a number below 2^64. */
int presk_parse_count(const char *text, uint64_t *count);
/* Prints text with its control characters escaped, so that it cannot drive a terminal. */
void presk_print_text(FILE *stream, const char *text);
/* Prints presk_error() as the named program's, and returns the exit status 1. */
int presk_report(const char *program, int code);

#ifdef __cplusplus
}
#define presk_key_split presk_key_stream
#else

/* The rest serves generated code. It starts with the headers of Presk's native backend. */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF /* GCC knows only the flag -ffp-contract=off. */
#endif
#include "kernel.h"
#include "host.h"

#define presk_key_split(key, l, out)                                                              \
    _Generic((out), presk_key *: presk_key_stream, default: presk_key_split)(key, l, out)

/* How a leaf of a file is held: in `dtype`; as integers and scales; as the floats that those
 * denote; in the panels of weights.h, which hold integers if `channels` has bits; compressed in its
 * mapped file; or as floats with a copy of its `compressed` bytes after them. */
typedef enum { PRESK_DENSE, PRESK_INTEGERS, PRESK_DEQUANTIZED, PRESK_PANELS, PRESK_MAPPED, PRESK_BOTH } presk_form;

typedef struct {
    const char *path;
    presk_leaf leaf;
    presk_dtype dtype;
    presk_form form;
    presk_channels channels;
    presk_weights panels;
    uint64_t compressed;
} presk_stored;

/* Takes a file's table of leaves apart. order[k] becomes the place among `names` of its k-th. */
int presk_match_table(const char *file, char *table, const char *const *names, size_t count,
                      size_t *order);

/* What a file holds. Without a type, there is no such file. Only weights have names. */
typedef struct {
    const char *type;
    size_t count;
    const presk_stored *leaves;
    const char *const *names;
} presk_contents;

typedef struct {
    void *data;
    float *scales;
} presk_held;

/* Reads each leaf into the arena. */
int presk_load_contents(presk_arena *arena, const char *path, const presk_contents *contents,
                        presk_held *held);
int presk_write_contents(const char *path, const presk_contents *contents, const void *const *src);

/* Elements `first` to `first + count - 1` of integer weights, as the floats that they denote. */
void presk_dequantize(presk_team *team, float *out, const void *q, const float *s,
                      const presk_channels *channels, int64_t first, int64_t count);

/* The product of n factors x, from the left. */
double presk_power(double x, int64_t n);

/* The threads of one call. In a parallel region of presk_region_threads threads, presk_leads is true
 * on the thread that began it. The others take the tasks of its launches, until it ends the region. */
typedef struct presk_region presk_region;

presk_region *presk_begin_region(int threads);
int presk_region_threads(const presk_region *region);
int presk_leads(presk_region *region);
void presk_end_region(presk_region *region);

/* Runs the table of one launch. */
void presk_run_launch(presk_team *team, const int64_t *table, const void *const *bases);
#define PRESK_APART static __attribute__((noinline))

void presk_product_f64(const presk_call *call);
void presk_product_f32(const presk_call *call);
void presk_pack_f64(const presk_call *call);
void presk_pack_f32(const presk_call *call);
void presk_grouped_f64(const presk_call *call);
void presk_grouped_f32(const presk_call *call);
void presk_emulated_f32(const presk_call *call);
void presk_dots_f32(const presk_call *call);
void presk_windowed_f64(const presk_call *call);
void presk_windowed_f32(const presk_call *call);
void presk_collected_f32(const presk_call *call);

#endif
#endif
