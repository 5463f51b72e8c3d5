/* Copies between dense blocks and elements that two lists of offsets reach. They move whole runs of
 * neighbours, along whichever list has them. Included by scattered.h. */
#ifndef PRESK_LISTED_H
#define PRESK_LISTED_H
enum { MOST_LANES = 64, MOST_LINES = 4096, GATHERED_LINES = 48 };

/* Element (k, j) lies `lines[k] + lanes[j]` elements on. */
typedef struct {
    char *start;
    presk_dtype dtype;
    const int64_t *lines, *lanes;
    int64_t height, width;
} listed_block;

static inline listed_block shifted(listed_block x, int64_t offset) {
    x.start += offset * presk_width_of(x.dtype);
    return x;
}

static inline listed_block through(listed_block x, const int64_t *lines, int64_t height, const int64_t *lanes,
                                   int64_t width) {
    return (listed_block){x.start, x.dtype, lines, lanes, height, width};
}

enum { ONE_BY_ONE, ALONG_LANES, ALONG_LINES };

/* About the cycles for an element, if each move takes so many neighbours along the lanes or lines. */
static inline float copy_cost(int way, float along_lanes, float along_lines) {
    return way == ALONG_LANES ? 2.2f / along_lanes : way == ALONG_LINES ? 3.5f / along_lines : 1.2f;
}

static inline int cheapest_copy(float along_lanes, float along_lines) {
    int best = ONE_BY_ONE;
    for (int way = ALONG_LANES; way <= ALONG_LINES; way++)
        if (copy_cost(way, along_lanes, along_lines) < copy_cost(best, along_lanes, along_lines)) best = way;
    return best;
}

static inline int64_t distance(const int64_t *offsets) { return __builtin_llabs(offsets[1] - offsets[0]); }

/* Cuts a list into runs of neighbours, none longer than `most`, and returns their number. */
static int64_t find_runs(uint8_t *lengths, const int64_t *offsets, int64_t count, int most) {
    int64_t runs = 0;
    for (int64_t i = 0, length; i < count; i += length) {
        const int64_t room = least(most, count - i);
        for (length = 1; length < room && offsets[i + length] == offsets[i] + length;) length++;
        lengths[runs++] = (uint8_t)length;
    }
    return runs;
}
#endif

PRESK_INLINE TYPED(vector) TYPED(load_part)(const REAL *from, int count) {
    return (TYPED(vector))load_part(from, part_of(count * (int)sizeof(REAL)));
}

PRESK_INLINE void TYPED(store_part)(REAL *to, int count, TYPED(vector) x) {
    store_part(to, part_of(count * (int)sizeof(REAL)), (raw)x);
}

#ifdef HAS_RESTING
static vector_f32 widened_part(presk_dtype dtype, const char *start, int64_t offset, int count) {
    const int64_t size = presk_width_of(dtype);
    char own[2 * W] = {0};
    const char *from = start + offset * size;
    if (count < W) from = memcpy(own, from, (size_t)(count * size));
    return widened_run(dtype, from);
}
#endif

PRESK_INLINE TYPED(vector) TYPED(run_at)(int widens, const listed_block *x, int64_t offset, int count) {
#ifdef HAS_RESTING
    if (widens) return widened_part(x->dtype, x->start, offset, count);
#endif
    (void)widens;
    return TYPED(load_part)((const REAL *)x->start + offset, count);
}

PRESK_INLINE void TYPED(turn_square)(TYPED(vector) * square) {
    raw bits[W];
    EACH(i, W) bits[i] = (raw)square[i];
    turn(bits, sizeof(REAL));
    EACH(i, W) square[i] = (TYPED(vector))bits[i];
}

PRESK_INLINE void TYPED(copy_listed)(int stores, int widens, REAL *dense, int64_t pitch, const listed_block x) {
    uint8_t across[MOST_LANES], down[MOST_LINES];
    REAL *start = (REAL *)x.start;
    if (!x.height) return;
    const int64_t lane_runs = find_runs(across, x.lanes, x.width, W), sampled = least(x.height, 2 * W);
    const float filled = (float)x.width / (float)(parts_of(x.width, W) * W);
    const int way = cheapest_copy((float)x.width / (float)lane_runs,
                                  filled * (float)sampled / (float)find_runs(down, x.lines, sampled, W));
    if (way == ALONG_LINES) {
        find_runs(down, x.lines, x.height, W);
        for (int64_t j = 0; j < x.width; j += W) {
            int64_t own[W];
            EACH(i, W) own[i] = x.lanes[least(j + i, x.width - 1)];
            const uint8_t *length = down;
            for (int64_t k = 0; k < x.height; k += *length++) {
                TYPED(vector) square[W];
                REAL *corner = dense + k * pitch + j;
                const int count = *length;
                const int64_t line = x.lines[k];
                EACH(i, W) square[i] = stores ? *(TYPED(vector) *)(corner + (i < count ? i : 0) * pitch)
                                              : TYPED(run_at)(widens, &x, line + own[i], count);
                TYPED(turn_square)(square);
                if (!stores) EACH(i, W) { if (i < count) *(TYPED(vector) *)(corner + i * pitch) = square[i]; }
                else EACH(i, W) { if (j + i < x.width) TYPED(store_part)(start + line + own[i], count, square[i]); }
            }
        }
        return;
    }
    for (int64_t k = 0; !stores && x.width % W && k < x.height; k++)
        *(TYPED(vector) *)(dense + k * pitch + x.width / W * W) = (TYPED(vector)){0};
    for (int64_t k = 0; way == ALONG_LANES && k < x.height; k++) {
        REAL *own = dense + k * pitch;
        const int64_t line = x.lines[k];
        for (int64_t j = 0, run = 0; j < x.width; j += across[run++]) {
            const int count = across[run];
            if (stores) TYPED(store_part)(start + line + x.lanes[j], count, TYPED(load_part)(own + j, count));
            else TYPED(store_part)(own + j, count, TYPED(run_at)(widens, &x, line + x.lanes[j], count));
        }
    }
    /* The inner loop takes the closer elements, since the others may all fall into one set of the cache. */
    const int lines_closer = x.height > 1 && (x.width == 1 || distance(x.lines) < distance(x.lanes));
    for (int64_t first = 0, end; way == ONE_BY_ONE && first < x.height; first = end) {
        end = least(first + (lines_closer ? GATHERED_LINES : 1), x.height);
        for (int64_t j = 0; j < x.width; j++) {
            const int64_t lane = x.lanes[j];
            for (int64_t k = first; k < end; k++) {
                if (stores) start[x.lines[k] + lane] = dense[k * pitch + j];
                else dense[k * pitch + j] = TYPED(at)(widens ? x.dtype : WIDE, x.start, x.lines[k] + lane);
            }
        }
    }
}

/* The dense lines are `pitch` apart, and filled up to whole vectors. */
static void TYPED(copy_in)(REAL *to, int64_t pitch, listed_block x) {
    if (WIDE == PRESK_F32 && x.dtype != WIDE) TYPED(copy_listed)(0, 1, to, pitch, x);
    else TYPED(copy_listed)(0, 0, to, pitch, x);
}

static void TYPED(copy_out)(REAL *from, int64_t pitch, listed_block x) { TYPED(copy_listed)(1, 0, from, pitch, x); }

/* The cycles for each element of an operand that these two groups span. */
static float TYPED(copying)(const axis_group *lines, const axis_group *lanes, int operand) {
    const int64_t across = run_of(lanes, operand), down = run_of(lines, operand);
    const float filled = (float)lanes->count / (float)(parts_of(lanes->count, W) * W);
    const float along_lanes = (float)across / (float)parts_of(across, W);
    const float along_lines = filled * (float)down / (float)parts_of(down, W);
    return copy_cost(cheapest_copy(along_lanes, along_lines), along_lanes, along_lines);
}
