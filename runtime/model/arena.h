/* A session's devices, and the memory that it holds on them from start to close. */
#pragma once

#include "base/device.h"
#include "runtime/timeline/timeline.h"

/* Floats of a host tensor that cross to or from the GPU at once. */
enum { HS_BOUNCE_ENTRIES = 1 << 18 };

/* Starts zeroed. */
typedef struct {
    hs_device *cpu;
    hs_device *gpu;    /* NULL if every tensor is in the host's memory */
    void *cuda_stream; /* the program's, on that GPU */
    float *bounce;     /* pinned, once hs_arena_pin_bounce_buffer has been called */

    hs_timeline *timeline; /* the session's, for all that works on this memory */

    struct hs_arena_block *blocks;
    hs_device *exhausted; /* the first that had no room, or NULL */
} hs_arena;

/* Zeroed memory. After a failure these return NULL but go on counting, so that hs_arena_status can
 * say how much it would all have taken. */
void *hs_arena_allocate(hs_arena *, hs_device *, size_t bytes, const char *what);

/* Call it before anything else sets this thread's error. */
hearsay_status hs_arena_status(const hs_arena *, const char *algorithm);

hearsay_status hs_arena_pin_bounce_buffer(hs_arena *);

/* For all that Hearsay has asked of the GPU, if there is one. */
hearsay_status hs_arena_wait(const hs_arena *);

void hs_arena_close(hs_arena *);
