/* The loop of `presk serve`: it calls the generation function, and appends the token. */
#include "presk_rt.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* `leaves` has the weights, the key if the function takes one, and the context. It has room for
 * the temperature, and then come the caches and the result. `step` computes the last `fresh` of
 * `length` tokens, and takes at most `most_fresh`. Its token is VOCABULARY if the logits have no
 * finite maximum. */
typedef struct {
    const presk_contents *weights;
    size_t context, first_cache, caches;
    const size_t *cache_bytes;
    size_t memory, arena;
    int64_t most_fresh;
    void (*step)(char *memory, void *const *leaves, double temperature, int64_t fresh, int64_t length);
} decoder;

#include "decoder.c"

typedef struct {
    int64_t *tokens;
    size_t count, room;
} token_list;

typedef struct {
    const char *weights;
    token_list text, stops;
    uint64_t tokens, seed;
    double temperature;
    int has_prompt, as_json, never_stops, is_full;
} request;

static int usage(const char *complaint, const char *word) {
    if (complaint) {
        fprintf(stderr, "generate: %s", complaint);
        presk_print_text(stderr, word);
        fputc('\n', stderr);
    }
    fprintf(complaint ? stderr : stdout,
            "usage: generate --weights W.psk.d --prompt \"T1 T2 ...\" [--tokens N] [--temperature X]\n"
            "                [--seed S] [--stop TOKEN]... [--no-stop] [--json]\n"
            "The defaults are 16 tokens, the temperature %g and the seed %" PRIu64 ".\n"
            "The temperature 0 always takes the likeliest token.\n",
            TEMPERATURE, SEED);
    return complaint ? 2 : 0;
}

static void append(token_list *list, int64_t token) {
    if (list->count == list->room) {
        list->room = 2 * list->room + 64;
        if (!(list->tokens = realloc(list->tokens, list->room * sizeof token)))
            exit(presk_report("generate", presk_fail(7001, "there is no memory for the tokens")));
    }
    list->tokens[list->count++] = token;
}

/* Whether the text is numbers between spaces or commas. One too large for a token stays so. */
static int parse_tokens(char *text, token_list *list) {
    static const char between[] = " ,\t\n\v\f\r";
    for (char *word = strtok(text, between); word; word = strtok(NULL, between)) {
        uint64_t token;
        if (word[strspn(word, "0123456789")]) return 0;
        append(list, presk_parse_count(word, &token) && token <= INT64_MAX ? (int64_t)token : INT64_MAX);
    }
    return 1;
}

/* -1 to go on, or else the exit status. */
static int parse_request(int argc, char **argv, request *r) {
    for (int at = 1; at < argc; at++) {
        char *flag = argv[at], *value = strchr(flag, '='), *end;
        if (!strcmp(flag, "-h") || !strcmp(flag, "--help")) return usage(NULL, NULL);
        if (!strcmp(flag, "--json")) {
            r->as_json = 1;
            continue;
        }
        if (!strcmp(flag, "--no-stop")) {
            r->never_stops = 1;
            continue;
        }
        if (value) *value++ = 0;
        else if (at + 1 < argc) value = argv[++at];
        else return usage("no value follows ", flag);
        int is_valid = 1;
        if (!strcmp(flag, "--weights")) r->weights = value;
        else if (!strcmp(flag, "--prompt")) r->text.count = 0, is_valid = r->has_prompt = parse_tokens(value, &r->text);
        else if (!strcmp(flag, "--stop")) is_valid = parse_tokens(value, &r->stops);
        else if (!strcmp(flag, "--tokens")) is_valid = presk_parse_count(value, &r->tokens);
        else if (!strcmp(flag, "--seed")) is_valid = presk_parse_count(value, &r->seed);
        else if (!strcmp(flag, "--temperature")) r->temperature = strtod(value, &end), is_valid = end > value && !*end;
        else return usage("there is no option ", flag);
        if (!is_valid) return usage("this is no value for ", flag);
    }
    if (r->never_stops && r->stops.count) return usage("give --stop or --no-stop, not both", "");
    return r->weights && r->has_prompt ? -1 : usage("give --weights and --prompt", "");
}

static int check_tokens(const token_list *list, const char *what) {
    for (size_t i = 0; i < list->count; i++) {
        if (list->tokens[i] >= VOCABULARY)
            return presk_fail(7001, "%s has the token %" PRId64 ", which is not below %" PRId64, what,
                              list->tokens[i], VOCABULARY);
    }
    return 0;
}

static int check_request(const request *r) {
    size_t length = r->text.count;
    if (!(r->temperature >= 0)) return presk_fail(7001, "a temperature is at least 0, not %g", r->temperature);
    if (!length) return presk_fail(7001, "a prompt is a list of at least one token");
    if (IS_WINDOWED && length < LENGTH)
        return presk_fail(7001, "the prompt has %zu tokens, and must fill the window of %zu", length, LENGTH);
    if (!IS_WINDOWED && length > LENGTH)
        return presk_fail(7001, "the prompt has %zu tokens, and this export has room for %zu", length, LENGTH);
    int failed = check_tokens(&r->text, "the prompt");
    return failed ? failed : check_tokens(&r->stops, "--stop");
}

static int is_stop(const request *r, int64_t token) {
    for (size_t i = 0; i < r->stops.count; i++)
        if (r->stops.tokens[i] == token) return 1;
    for (const int64_t *own = own_stops; !r->never_stops && *own >= 0; own++)
        if (*own == token) return 1;
    return 0;
}

/* Appends to the request's text, and gives the seconds that the calls took. */
static int generate(request *r, const decoder *d, presk_arena *arena, double *seconds) {
    presk_held weights[d->weights->count + 1];
    int failed = presk_load_contents(arena, r->weights, d->weights, weights);
    if (failed) return failed;
    presk_key seeded;
    _Alignas(int64_t) presk_key key;
    int64_t token = 0;
    void *leaves[d->first_cache + d->caches + 1];
    memset(leaves, 0, sizeof leaves);
    for (size_t i = 0; i < d->weights->count; i++) leaves[i] = weights[i].data;
    leaves[d->weights->count] = &key;
    for (size_t i = 0; i < d->caches; i++) leaves[d->first_cache + i] = presk_alloc(arena, d->cache_bytes[i]);
    leaves[d->first_cache + d->caches] = &token;
    char *memory = presk_alloc(arena, d->memory);
    presk_key_from_seed(&seeded, r->seed);

    int64_t start = presk_nanoseconds(), cached = 0;
    for (uint64_t i = 0; i < r->tokens; i++) {
        if ((r->is_full = !IS_WINDOWED && r->text.count > LENGTH)) break;
        int64_t length = (int64_t)(IS_WINDOWED ? LENGTH : r->text.count), done = cached;
        presk_key_child(&seeded, i + 1, &key);
        /* A long prompt enters the cache in parts, and only the last one's token counts. */
        for (int64_t fresh; done < length; done += fresh) {
            int64_t parts = (length - done + d->most_fresh - 1) / d->most_fresh;
            fresh = (length - done) / parts;
            leaves[d->context] = r->text.tokens + r->text.count - (length - done);
            d->step(memory, leaves, r->temperature > 0 ? r->temperature : 1, fresh, done + fresh);
        }
        if (token >= VOCABULARY) {
            if (i && !r->as_json) putchar('\n'), fflush(stdout);
            return presk_fail(7001, "generation stops at step %" PRIu64 ": a logit is NaN or has overflowed, "
                              "or all are -inf", i + 1);
        }
        cached = IS_WINDOWED ? 0 : length;
        append(&r->text, token);
        if (!r->as_json) printf("%s%" PRId64, i ? " " : "", token), fflush(stdout);
        if (is_stop(r, token)) break;
    }
    *seconds = (double)(presk_nanoseconds() - start) * 1e-9;
    return 0;
}

static void print_list(const int64_t *tokens, size_t count) {
    putchar('[');
    for (size_t i = 0; i < count; i++) printf("%s%" PRId64, i ? ", " : "", tokens[i]);
    putchar(']');
}

static void print_string(const char *text) {
    static const char escaped[] = "\b\f\n\r\t\"\\", letters[] = "bfnrt\"\\";
    putchar('"');
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        const char *found = strchr(escaped, *c);
        if (found) printf("\\%c", letters[found - escaped]);
        else if (*c == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0) printf("\\u%04x", *++c);
        else printf(*c < ' ' || *c == 0x7F ? "\\u%04x" : "%c", *c);
    }
    putchar('"');
}

static void print_json(const request *r, size_t prompt) {
    printf("{\"cached\": %s, \"generated\": ", IS_WINDOWED ? "false" : "true");
    print_list(r->text.tokens + prompt, r->text.count - prompt);
    printf(", \"greedy\": %s, \"model\": ", r->temperature > 0 ? "false" : "true");
    print_string(MODEL);
    printf(", \"prompt\": ");
    print_list(r->text.tokens, prompt);
    printf(", \"vocab\": %" PRId64 ", \"weights\": ", VOCABULARY);
    print_string(r->weights);
    if (IS_WINDOWED) printf(", \"window\": %zu}\n", LENGTH);
    else printf(", \"window\": null}\n");
}

static void print_summary(const request *r, size_t prompt, double seconds) {
    putchar('\n');
    fflush(stdout);
    fprintf(stderr, "generate: %s from ", MODEL);
    presk_print_text(stderr, r->weights);
    fprintf(stderr, ", prompt of %zu tokens, %zu generated, %s, ", prompt, r->text.count - prompt,
            r->temperature > 0 ? "sampled" : "greedy");
    if (IS_WINDOWED) fprintf(stderr, "context window %zu", LENGTH);
    else fputs("whole context", stderr);
    fprintf(stderr, "; computed in %.3f s\n", seconds);
}

static int answer(request *r) {
    const decoder *d = r->temperature > 0 ? &sampled : &greedy;
    size_t prompt = r->text.count;
    double seconds = 0;
    presk_arena arena;
    int failed = check_request(r);
    if (failed || (failed = presk_arena_init(&arena, d->arena))) return failed;
    if (!TAKES_TEMPERATURE && r->temperature != 0 && r->temperature != 1)
        fputs("generate: the function takes no temperature, so only 0 would change its tokens\n", stderr);
    failed = generate(r, d, &arena, &seconds);
    presk_arena_free(&arena);
    if (failed) return failed;
    if (r->as_json) print_json(r, prompt);
    else print_summary(r, prompt, seconds);
    if (r->is_full) fprintf(stderr, "generate: all %zu positions of this export's context are full\n", LENGTH);
    return fflush(stdout) || ferror(stdout) ? presk_fail(9003, "cannot write the tokens") : 0;
}

int main(int argc, char **argv) {
    request r = {.tokens = 16, .seed = SEED, .temperature = TEMPERATURE};
    int status = parse_request(argc, argv, &r);
    if (status < 0 && (status = answer(&r))) status = presk_report("generate", status);
    free(r.text.tokens);
    free(r.stops.tokens);
    return status;
}
