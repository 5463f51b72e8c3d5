/* The training program: its flags, and the order of an invocation. */
#include "trainer.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* No diagnostic has the number STOPPED. */
enum { MISUSED = 2, DEVICE_MISSING = 3, STOPPED = 128 };

static const char USAGE[] =
    "usage: train [--data D.psk.d] [--resume S.psk.s] [--updates K] [--ckpt DIR] [--log-every N]\n"
    "             [--telemetry FILE.jsonl] [--run-id HEX] [--describe]\n"
    "\n"
    "  --data       The samples, of the type and number that the export had.\n"
    "  --resume     Go on from a state of this program or of `presk train`.\n"
    "  --updates    Stop after K updates, for now. With 0, only evaluate the probe.\n"
    "  --ckpt       Write weights and states here.\n"
    "  --log-every  Steps between lines of the log; 0 logs only the last.  [default: 1]\n"
    "  --telemetry  Append records of the run to this file.\n"
    "  --run-id     Their `run`, as 32 hexadecimal digits.  [default: random]\n"
    "  --describe   Print the configuration, and run nothing.\n"
    "\n"
    "example: ./train --updates 100 --ckpt out && ./train --resume out/final.psk.s --ckpt out\n";

typedef struct {
    const char *data, *resume, *folder, *telemetry, *run;
    uint64_t updates, log_every;
    int describes;
} flags;

/* `done` counts the run's updates, and `made` this invocation's. */
typedef struct {
    flags given;
    char *arena;
    dataset data;
    run_folder folder;
    telemetry log;
    uint64_t done, made, launches;
    step_record last;
    checkpoint saved;
} invocation;

/* The first signal that has asked the run to stop, or 0. */
static volatile sig_atomic_t stop_signal;

static void stop(int number) {
    if (!stop_signal) stop_signal = number;
}

/* A second Ctrl-C ends the program at once. Under nohup, a hang-up stays ignored. */
static void stop_on_signals(void) {
    static const int NUMBERS[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t k = 0; k < sizeof NUMBERS / sizeof *NUMBERS; k++) {
        struct sigaction before, action = {.sa_handler = stop, .sa_flags = SA_RESTART};
        if (NUMBERS[k] == SIGINT) action.sa_flags |= SA_RESETHAND;
        sigaction(NUMBERS[k], NULL, &before);
        if (NUMBERS[k] != SIGHUP || before.sa_handler != SIG_IGN)
            sigaction(NUMBERS[k], &action, NULL);
    }
}

static _Noreturn void misuse(const char *word, const char *fault) {
    fputs("train: ", stderr);
    presk_print_text(stderr, word);
    fprintf(stderr, " %s; --help lists the flags\n", fault);
    exit(MISUSED);
}

static flags parse(char **words) {
    flags given = {.data = RUN.data, .folder = RUN.folder, .updates = UINT64_MAX, .log_every = 1};
    const struct {
        const char *name, **text;
        uint64_t *count;
    } known[] = {{"--data", &given.data, NULL},           {"--resume", &given.resume, NULL},
                 {"--ckpt", &given.folder, NULL},         {"--run-id", &given.run, NULL},
                 {"--telemetry", &given.telemetry, NULL}, {"--updates", NULL, &given.updates},
                 {"--log-every", NULL, &given.log_every}, {NULL, NULL, NULL}};
    for (const char *word; (word = *words++);) {
        if (!strcmp(word, "--help") || !strcmp(word, "-h")) exit(fputs(USAGE, stdout) < 0);
        if (!strcmp(word, "--describe")) {
            given.describes = 1;
            continue;
        }
        size_t length = strcspn(word, "="), k = 0;
        while (known[k].name &&
               (strlen(known[k].name) != length || strncmp(word, known[k].name, length)))
            k++;
        if (!known[k].name) misuse(word, "is not a flag");
        const char *value = word[length] ? word + length + 1 : *words++;
        if (!value || !*value) misuse(known[k].name, "needs a value");
        if (known[k].text) *known[k].text = value;
        else if (!presk_parse_count(value, known[k].count))
            misuse(known[k].name, "takes a whole number");
    }
    if (given.run && (strlen(given.run) != 32 || strspn(given.run, "0123456789abcdefABCDEF") != 32))
        misuse("--run-id", "takes 32 hexadecimal digits");
    if (given.run && !given.telemetry) misuse("--run-id", "needs --telemetry");
    return given;
}

/* The initial weights lie beside the program, wherever it is started from. */
static int start_beside(char *arena, const char *program) {
    char path[PATH_ROOM + 16];
    ssize_t length = readlink("/proc/self/exe", path, PATH_ROOM);
    if (length > 0) path[length] = 0;
    else snprintf(path, PATH_ROOM, "%s", program);
    char *slash = strrchr(path, '/');
    strcpy(slash ? slash + 1 : path, "init.psk.d");
    return start_fresh(arena, path);
}

/* As %e, with no plus sign and no leading zero in the exponent. */
static void print_scientific(double value, int decimals) {
    char text[32];
    snprintf(text, sizeof text, "%.*e", decimals, value);
    char *e = strchr(text, 'e');
    if (e) fprintf(stderr, "%.*se%d", (int)(e - text), text, atoi(e + 1));
    else fputs(text, stderr);
}

static int log_step(invocation *run, int is_last) {
    const step_record *step = &run->last;
    int is_due = run->given.log_every && step->t % run->given.log_every == 0;
    if (!is_due && !is_last) return 0;
    fprintf(stderr, "step %" PRIu64, step->t);
    if (!is_due) fprintf(stderr, "/%" PRIu64, RUN.total);
    fprintf(stderr, "  epoch %" PRIu64 "  loss %.6f  lr ", epoch_of(step->t), step->loss);
    print_scientific(step->rate, 3);
    fputs("  |g| ", stderr);
    print_scientific(step->norm, 4);
    if (RUN.scaler.n) fprintf(stderr, "  loss_scale %g", step->scale);
    fputc('\n', stderr);
    return record_step(&run->log, step);
}

static int probe(invocation *run, const char *stage) {
    double loss;
    int failed = take_probe(run->arena, &run->data, &loss);
    if (failed) return failed;
    fprintf(stderr, "train: probe %s, on samples 0 to %" PRIu64 " only: loss %.6f\n", stage,
            RUN.batch / RUN.replicas * RUN.probed_shards - 1, loss);
    return record_probe(&run->log, stage, loss, run->launches += RUN.probe_launches);
}

static int keep(invocation *run, int is_final) {
    char stem[32] = "final";
    if (!is_final) sprintf(stem, "step-%" PRIu64, run->done);
    if (RUN.device) RUN.device->fetch_state(run->arena);
    presk_convert(run->arena + RUN.scaler.offset, RUN.scaler.dtype, &run->last.next, PRESK_F64, RUN.scaler.n);
    int failed = save(run->arena, &run->folder, stem, run->done, &run->saved);
    return failed ? failed : record_saved(&run->log, &run->saved, run->done);
}

/* Saves the steps of a run that stops early. */
static int keep_early(invocation *run) {
    int failed = run->made ? keep(run, 0) : 0;
    if (failed || !run->made) return failed;
    fputs("train: to go on, add --resume ", stderr);
    presk_print_text(stderr, run->saved.state);
    fputc('\n', stderr);
    return 0;
}

static int make_updates(invocation *run) {
    uint64_t left = run->done < RUN.steps ? RUN.steps - run->done : 0;
    uint64_t count = run->given.updates < left ? run->given.updates : left;
    powers running = {0, 1, 1};
    int failed = 0;
    while (!failed && run->made < count && !stop_signal) {
        run->last.t = run->done + 1;
        if ((failed = take_step(run->arena, &run->data, &running, &run->last))) break;
        run->done++, run->made++, run->launches += RUN.update_launches;
        failed = log_step(run, run->made == count);
        if (!failed && RUN.every && run->done % RUN.every == 0) failed = keep(run, 0);
    }
    return failed;
}

static void summarize(const invocation *run) {
    printf("train: %" PRIu64 " steps of %s, ", run->done, RUN.model);
    if (run->made) printf("final loss %.6f, ", run->last.loss);
    else fputs("no update made, ", stdout);
    fputs(run->given.updates ? "weights in " : "weights not saved", stdout);
    presk_print_text(stdout, run->saved.weights);
    putchar('\n');
}

/* Nothing is written until the data and the state are accepted. */
static int invoke(invocation *run, const char *program) {
    const flags *given = &run->given;
    int failed = open_samples(&run->data, given->data);
    if (!failed && given->resume) failed = restore_state(run->arena, given->resume, &run->done);
    if (!failed && !given->resume) failed = start_beside(run->arena, program);
    if (!failed && given->updates) failed = hold_folder(&run->folder, given->folder, given->resume);
    if (!failed) failed = presk_spare_input(given->telemetry, given->data);
    if (!failed) failed = presk_spare_input(given->telemetry, given->resume);
    if (!failed) failed = open_telemetry(&run->log, given->telemetry, given->run);
    if (!failed) failed = record_start(&run->log, run->done);
    if (failed) return failed;

    set_defaults(run->arena);
    run->last.next = (scaler){RUN.first_scale, 0, 0};
    if (given->resume)
        presk_convert(&run->last.next, PRESK_F64, run->arena + RUN.scaler.offset, RUN.scaler.dtype, RUN.scaler.n);
    if (RUN.device) RUN.device->send_state(run->arena);
    if (!given->resume) call_start(run->arena);
    stop_on_signals();
    if (!(failed = probe(run, "before"))) failed = make_updates(run);
    if (!failed && !stop_signal && run->made) {
        if (RUN.device) RUN.device->fetch_state(run->arena);
        failed = check_weights(run->arena, run->done);
    }
    /* The pipe that has closed may be the telemetry's, whose write has then failed. */
    if (failed == NOT_FINITE || (!failed && stop_signal) || stop_signal == SIGPIPE) {
        int unsaved = keep_early(run);
        return unsaved ? unsaved : failed ? failed : STOPPED;
    }
    if (!failed) failed = probe(run, "after");
    return !failed && given->updates ? keep(run, 1) : failed;
}

static int flush_output(void) {
    if (!fflush(stdout) && !ferror(stdout)) return 0;
    return presk_report("train", presk_fail(9003, "cannot write the output: %s", strerror(errno)));
}

int main(int argc, char **argv) {
    static invocation run;
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    run.given = parse(argv + (argc > 0));
    if (run.given.describes) {
        describe();
        return flush_output();
    }
    if (RUN.device && RUN.device->open()) return presk_report("train", NO_DEVICE), DEVICE_MISSING;
    presk_arena arena;
    (void)presk_enter_float_mode();
    int failed = presk_arena_init(&arena, RUN.arena);
    run.arena = arena.base;
    if (!failed) failed = invoke(&run, argc ? argv[0] : "");
    int unclosed = close_telemetry(&run.log);
    presk_close(&run.data.file);
    release_folder(&run.folder);
    presk_arena_free(&arena);
    if (failed == STOPPED) return STOPPED + stop_signal;
    if (failed || unclosed) return presk_report("train", unclosed ? unclosed : failed);
    summarize(&run);
    return flush_output();
}
