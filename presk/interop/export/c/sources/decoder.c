/* What generate.c calls: the generation function, as `sampled` and as `greedy`. Matrices rest in the
 * order in which products read them. Unless the model has a window, a call computes only the newest
 * tokens, and reads the earlier ones from the caches. */
#define MODEL @model@
#define VOCABULARY INT64_C(@vocabulary@)
#define LENGTH ((size_t)@length@)
#define IS_WINDOWED @is_windowed@
#define TAKES_TEMPERATURE @takes_temperature@
#define TEMPERATURE @temperature@
#define SEED UINT64_C(@seed@)

/* The tokens that end a text, up to the -1. */
static const int64_t own_stops[] = {@stops@};

@kernels@
@steps@
