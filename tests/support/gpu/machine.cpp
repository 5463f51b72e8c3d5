/* A simulated GPU, as the library that NVIDIA's bindings load. driver.py answers their calls.
 *
 * A block's threads are fibers, which take turns at barriers and shuffles. Kernels are compiled with
 * -fsanitize=thread, only so that each load and store calls `check` here. */
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "threads.h"
#include "unit.h"

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 64 << 10, SHARED_BYTES = 227 << 10, NOBODY = -1, SEVERAL = -2 };
enum State { FRESH, READY, AT_BARRIER, AT_SHUFFLE, DONE };

/* One that is on its way to shared memory, in the group with this number. */
struct Copy {
    void *to;
    char bytes[16];
    int64_t size;
    size_t group;
};

struct Thread {
    State state;
    int line, apart;
    unsigned mask;
    uint64_t bits;
    ucontext_t *context;
    bool is_published; /* Whether `wgmma` sees all that it has stored to shared memory. */
    size_t warpgroup_products, groups;
    std::vector<Copy> copies;
};

/* Who has touched two bytes since `time`: a launch, or a barrier. */
struct Touches {
    int32_t time = -1;
    int32_t writer = NOBODY, reader = NOBODY;
};

struct Element {
    Touches blocks, threads;
    int32_t constant = -1; /* The last launch that read it through `__ldg`. */
};

struct Allocation {
    int64_t size;
    /* For the even addresses, and for the odd ones once a single byte is touched there. */
    std::vector<Element> elements, odd_elements;
};

/* The device's memory is mapped twice. Only launches may touch it at its own addresses, so the host
 * crashes as it would on a GPU. Copies and tests use the second mapping, MEMORY_BYTES further on. */
static const int64_t MEMORY_BYTES = int64_t(1) << 34, GAP_BYTES = 64 << 10;
static char *const memory = [] {
    char *start = (char *)mmap(0, 2 * MEMORY_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    const int file = memfd_create("device", MFD_CLOEXEC);
    if (start == MAP_FAILED || ftruncate(file, MEMORY_BYTES)) abort();
    mmap(start, MEMORY_BYTES, PROT_NONE, MAP_SHARED | MAP_FIXED, file, 0);
    mmap(start + MEMORY_BYTES, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
    return start;
}();

simulated_index simulated_indices[3];
static std::map<uintptr_t, Allocation> allocations;
alignas(16) char presk_shared[SHARED_BYTES];
static Touches shared[SHARED_BYTES];
/* Of each even byte, and each that is touched alone, the last block that wrote it. */
static int64_t shared_writers[SHARED_BYTES];
static std::vector<Thread> threads;
/* What each warpgroup's instructions have read as b, in this block. */
static std::vector<const uint32_t *> warpgroup_operands[MOST_THREADS / WARP / 4];
static std::vector<int> order;
static size_t next_in_order;
static const simulated_kernel *kernel;
static const char *argument;
static int64_t launches, barriers, blocks_run, shared_bytes;
static std::string fault;
static ucontext_t scheduler, contexts[MOST_THREADS], *running;
static char stacks[MOST_THREADS][STACK_BYTES];

static void leave() { swapcontext(running, &scheduler); }

static void fail(const char *reason) {
    fault = std::string(reason) + " in thread " + std::to_string(threadIdx.x);
    leave();
}

static bool is_race(Touches &touches, int32_t time, int32_t who, bool writes) {
    if (touches.time != time) touches = {time, NOBODY, NOBODY};
    auto is_another = [&](int32_t other) { return other != NOBODY && other != who; };
    if (is_another(touches.writer) || (writes && is_another(touches.reader))) return true;
    if (writes) touches.writer = who;
    else touches.reader = is_another(touches.reader) ? SEVERAL : who;
    return false;
}

static void check(const void *pointer, int64_t size, bool writes, bool must_align, bool is_constant = false) {
    uintptr_t at = (uintptr_t)pointer;
    auto inside = [&](const void *start, int64_t bytes) {
        return at >= (uintptr_t)start && at + size <= (uintptr_t)start + bytes;
    };
    if (inside(stacks, sizeof stacks)) return;
    if (!writes && (inside(simulated_indices, sizeof simulated_indices) || inside(argument, kernel->argument_bytes) ||
                    inside(kernel->constants, kernel->end - kernel->constants)))
        return;
    if (must_align && at % size) fail("a misaligned access");
    if (inside(presk_shared, shared_bytes)) {
        if (writes) threads[threadIdx.x].is_published = false;
        for (int64_t k = at - (uintptr_t)presk_shared, end = k + size; k < end; k += 2) {
            if (writes) shared_writers[k] = blocks_run;
            if (shared_writers[k] != blocks_run) fail("a read of shared memory that the block has not written");
            if (is_race(shared[k], barriers, threadIdx.x, writes)) fail("a race on shared memory");
        }
        return;
    }
    auto after = allocations.upper_bound(at);
    if (after == allocations.begin()) fail("an access out of bounds");
    auto &[start, allocation] = *--after;
    if (!inside((void *)start, allocation.size)) fail("an access out of bounds");
    /* Other blocks may be anywhere in the launch, but a barrier orders the threads of one. */
    if (at % 2) allocation.odd_elements.resize(allocation.elements.size());
    Element &element = (at % 2 ? allocation.odd_elements : allocation.elements)[(at - start) / 2];
    if (is_race(element.blocks, launches, blockIdx.x, writes) || is_race(element.threads, barriers, threadIdx.x, writes))
        fail("a race on global memory");
    if (is_constant) element.constant = launches;
    if (element.constant == launches && element.blocks.writer != NOBODY) fail("a write to what the launch reads as constant");
}

/* One fiber runs thread after thread, until one has to wait. */
static void run_fresh_threads() {
    while (next_in_order < order.size()) {
        Thread &thread = threads[threadIdx.x = order[next_in_order++]];
        thread.state = READY, thread.context = running;
        kernel->run(argument);
        if (!thread.copies.empty()) fail("a copy that nothing waits for");
        thread.state = DONE;
    }
    leave();
}

static void wait_as(State state) {
    threads[threadIdx.x].state = state;
    leave();
}

/* Returns whether any thread may go on. */
static bool release() {
    bool has_shuffled = false;
    for (auto warp = threads.begin(); warp < threads.end(); warp += WARP)
        for (int first = 0; first < WARP; first++) {
            const unsigned mask = warp[first].mask;
            if (warp[first].state != AT_SHUFFLE || !(mask >> first & 1)) continue;
            bool is_complete = true;
            uint64_t bits[WARP];
            for (int lane = 0; lane < WARP; lane++) {
                bits[lane] = warp[lane].bits;
                if (mask >> lane & 1)
                    is_complete &= warp[lane].state == AT_SHUFFLE && warp[lane].mask == mask && mask >> (lane ^ warp[lane].apart) & 1;
            }
            for (int lane = 0; is_complete && lane < WARP; lane++)
                if (mask >> lane & 1) warp[lane].bits = bits[lane ^ warp[lane].apart], warp[lane].state = READY;
            has_shuffled |= is_complete;
        }
    if (has_shuffled) return true;
    auto all = [](State state) {
        return std::all_of(threads.begin(), threads.end(),
                           [&](Thread &x) { return x.state == state && (state == DONE || x.line == threads[0].line); });
    };
    if (all(DONE)) return false;
    if (!all(AT_BARRIER)) fault = "a divergent barrier or shuffle";
    for (Thread &thread : threads) thread.state = READY;
    barriers++;
    return fault.empty();
}

static void run_block() {
    std::fill(threads.begin(), threads.end(), Thread{});
    for (auto &operands : warpgroup_operands) operands.clear();
    blocks_run++, barriers++;
    next_in_order = 0;
    for (int fiber = 0; fault.empty() && next_in_order < order.size(); fiber++) {
        getcontext(running = &contexts[fiber]);
        running->uc_stack.ss_sp = stacks[fiber], running->uc_stack.ss_size = STACK_BYTES;
        makecontext(running, run_fresh_threads, 0);
        swapcontext(&scheduler, running);
    }
    while (fault.empty() && release())
        for (int number : order)
            if (fault.empty() && threads[number].state == READY)
                threadIdx.x = number, swapcontext(&scheduler, running = threads[number].context);
}

/* Term k of a line of words, from its fields as the PTX manual has them. */
static float term_of(presk_operand type, const uint32_t *words, int k) {
    static const int exponents[] = {8, 5, 8, 4, 5}, fractions[] = {7, 10, 10, 3, 2};
    const int bits = presk_operand_bits(type), e = exponents[type], f = fractions[type];
    const uint32_t own = words[k * bits / 32] << (32 - bits - k * bits % 32) >> (31 - e - f);
    const int exponent = own >> f & ((1 << e) - 1), fraction = own & ((1 << f) - 1);
    float size = ldexpf(fraction + (exponent ? 1 << f : 0), std::max(exponent, 1) - (1 << e) / 2 + 1 - f);
    if (exponent == (1 << e) - 1 && (type != PRESK_AS_F8E4M3 || fraction == 7)) size = fraction ? NAN : INFINITY;
    return own >> (e + f) ? -size : size;
}

static presk_unit unit_of(int chip, presk_operand left, presk_operand right) {
    static const int least[] = {-126, -14, -126, -6, -14};
    const int bits = presk_operand_bits(left), is_hopper = chip == 90;
    if (bits == 8) return {32, 13, 13, -133, least[left], least[right]};
    return {(is_hopper ? 256 : 128) / bits, 24 + is_hopper, 23, -132 - is_hopper, least[left], least[right]};
}

extern "C" {

void presk_share_with_warpgroups() { threads[threadIdx.x].is_published = true; }

void simulated_product(int chip, presk_operand left, presk_operand right, const uint32_t *a, const uint32_t *b,
                       const uint32_t *shared, float *upper, float *lower) {
    static uint32_t rows[MOST_THREADS / WARP][16][8], columns[MOST_THREADS / WARP][8][8];
    const int warp = threadIdx.x / WARP, g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    if (shared) {
        auto &earlier = warpgroup_operands[warp / 4];
        const size_t number = threads[threadIdx.x].warpgroup_products++;
        if (number == earlier.size()) earlier.push_back(shared);
        if (chip != 90 || earlier[number] != shared || (uintptr_t)shared % 16) fail("a wrong use of wgmma");
        if (!threads[threadIdx.x].is_published) fail("a wgmma with no fence after the stores");
    }
    for (int k = 0; k < 4; k++) rows[warp][g + k % 2 * 8][t + k / 2 * 4] = a[k];
    for (int k = 0; k < 2; k++) {
        const uint32_t *word = shared ? shared + 32 * k + 4 * g + t : b + k;
        if (shared) check(word, 4, false, true);
        columns[warp][g][t + k * 4] = *word;
    }
    simulated_shuffle(0, 0, ~0u);
    const presk_unit unit = unit_of(chip, left, right);
    for (int output = 0; output < 4; output++) {
        float x[32], y[32], &sum = (output / 2 ? lower : upper)[output % 2];
        for (int first = 0; first < 256 / presk_operand_bits(left); first += unit.length) {
            for (int k = 0; k < unit.length; k++) {
                x[k] = term_of(left, rows[warp][g + output / 2 * 8], first + k);
                y[k] = term_of(right, columns[warp][2 * t + output % 2], first + k);
            }
            sum = presk_unit_block(unit, x, 1, y, 1, sum);
        }
    }
    simulated_shuffle(0, 0, ~0u);
}

void simulated_rows(const uint32_t *row, const uint32_t **rows) {
    static const uint32_t *named[MOST_THREADS];
    if ((uintptr_t)row - (uintptr_t)presk_shared >= SHARED_BYTES) fail("a matrix outside shared memory");
    check(named[threadIdx.x] = row, 16, false, true);
    simulated_shuffle(0, 0, ~0u);
    std::copy_n(named + threadIdx.x / WARP * WARP, WARP, rows);
    simulated_shuffle(0, 0, ~0u);
}

/* It may arrive at any time until the wait. So it counts as a write at both ends, and leaves NaNs between. */
void simulated_copy(void *to, const void *from, int64_t size) {
    if ((uintptr_t)to - (uintptr_t)presk_shared >= SHARED_BYTES || (uintptr_t)from - (uintptr_t)presk_shared < SHARED_BYTES)
        fail("a copy that is not from global to shared memory");
    Copy copy = {to, {}, size, threads[threadIdx.x].groups};
    if (from) check(from, size, false, true), memcpy(copy.bytes, from, size);
    check(to, size, true, true), memset(to, 0xFF, size);
    threads[threadIdx.x].copies.push_back(copy);
}

void presk_send_copies() { threads[threadIdx.x].groups++; }

void simulated_await(size_t latest) {
    Thread &thread = threads[threadIdx.x];
    auto copy = thread.copies.begin();
    for (; copy != thread.copies.end() && copy->group + latest < thread.groups; ++copy)
        check(copy->to, copy->size, true, true), memcpy(copy->to, copy->bytes, copy->size);
    thread.copies.erase(thread.copies.begin(), copy);
}

void simulated_barrier(int line) {
    threads[threadIdx.x].line = line;
    wait_as(AT_BARRIER);
}

uint64_t simulated_shuffle(uint64_t bits, int apart, unsigned mask) {
    Thread &thread = threads[threadIdx.x];
    thread.bits = bits, thread.apart = apart, thread.mask = mask;
    wait_as(AT_SHUFFLE);
    return thread.bits;
}

void presk_tf32_product(const uint32_t (&a)[4], const uint32_t (&b)[2], float *upper, float *lower) {
    static float left[MOST_THREADS / WARP][16][8], right[MOST_THREADS / WARP][8][8];
    const int warp = threadIdx.x / WARP, g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    for (int k = 0; k < 4; k++) memcpy(&left[warp][g + k % 2 * 8][t + k / 2 * 4], &a[k], 4);
    for (int k = 0; k < 2; k++) memcpy(&right[warp][t + k * 4][g], &b[k], 4);
    simulated_shuffle(0, 0, ~0u);
    for (int j = 0; j < 2; j++)
        for (int k = 0; k < 8; k++) {
            upper[j] += left[warp][g][k] * right[warp][k][2 * t + j];
            lower[j] += left[warp][g + 8][k] * right[warp][k][2 * t + j];
        }
    simulated_shuffle(0, 0, ~0u);
}

void simulated_constant(const void *at, int64_t size) {
    if ((uintptr_t)at - (uintptr_t)presk_shared < SHARED_BYTES) fail("a read of shared memory as global");
    check(at, size, false, true, true);
}

/* Launch after launch, blocks and threads go upwards, downwards and in a random order. Returns the
 * first fault, or an empty text. */
const char *simulated_launch(const simulated_kernel *launched, const char *words, int64_t blocks, int64_t size,
                             int64_t shared) {
    shared_bytes = shared, kernel = launched, argument = words, gridDim.x = blocks;
    fault.clear(), threads.resize(size), order.resize(size);
    std::iota(order.begin(), order.end(), 0);
    int way = ++launches % 3;
    if (way == 1) std::reverse(order.begin(), order.end());
    if (way == 2) std::shuffle(order.begin(), order.end(), std::mt19937(launches));
    mprotect(memory, MEMORY_BYTES, PROT_READ | PROT_WRITE);
    for (int64_t k = 0; k < blocks && fault.empty(); k++) blockIdx.x = way ? blocks - 1 - k : k, run_block();
    mprotect(memory, MEMORY_BYTES, PROT_NONE);
    return fault.c_str();
}

void *simulated_on_host(char *address) { return address + MEMORY_BYTES; }

/* In the first gap that is wide enough. It holds all ones: a NaN in every type. */
void *simulated_allocate(int64_t size) {
    uintptr_t start = (uintptr_t)memory + GAP_BYTES;
    for (auto &[taken, allocation] : allocations) {
        if (start + size + GAP_BYTES <= taken) break;
        start = (taken + allocation.size + GAP_BYTES) / 256 * 256;
    }
    memset(simulated_on_host((char *)start), 0xFF, size);
    allocations[start] = {size, std::vector<Element>((size + 1) / 2), {}};
    return (void *)start;
}

void simulated_free(void *start) { allocations.erase((uintptr_t)start); }

#define HOOKS(n)                                                                                  \
    void __tsan_read##n(void *at) { check(at, n, false, true); }                                  \
    void __tsan_write##n(void *at) { check(at, n, true, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *at, uint64_t size) { check(at, size, false, false); }
void __tsan_write_range(void *at, uint64_t size) { check(at, size, true, false); }
void __tsan_init() {}

void *(*simulated_lookup)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int, uint64_t, int *status) {
    *function = simulated_lookup(name);
    if (status) *status = !*function;
    return 0;
}
}
