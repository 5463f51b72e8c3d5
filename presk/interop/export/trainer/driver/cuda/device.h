/* The run on an NVIDIA GPU. kernels.c describes it, and device.c carries it out through the driver.
 *
 * The device has an arena with the host's offsets. The state stays there, and a call moves only the
 * regions that it lists. */
#ifndef DEVICE_H
#define DEVICE_H

#include "trainer.h"

/* A kernel's launch. Its parameter is the call's words from `start` on. */
typedef struct {
    uint32_t kernel, blocks, shared, start;
} grid;

typedef struct {
    size_t grid_count, word_count, sent_count, fetched_count;
    const grid *grids;
    const int64_t *words;
    /* Of each word, whether it is an offset into the arena. */
    const unsigned char *is_offset;
    const region *sent, *fetched;
    /* Where its kernels read the scalars that the host computes. */
    region scalars;
} device_call;

/* The kernels for devices of one major version, or as PTX for all from that one on. A driver
 * compiles no PTX that is from a later release than its own. */
typedef struct {
    int major, is_ptx, driver, registers;
    const char *bytes;
} image;

typedef struct {
    int ordinal, driver, threads, shared;
    size_t arena, image_count, kernel_count, call_count;
    const image *images;
    const char *const *kernels;
    const device_call *const *calls;
} device_demands;

extern const device_demands DEMANDS;
extern const device_hooks ON_DEVICE;

/* Makes the call of this number as one graph. A failure of the driver ends the program. */
void run_on_device(size_t number, char *arena, const double *scalars);

#endif
