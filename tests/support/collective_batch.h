/* Runs drills through the public collectives, and fails the rank unless each matches the serial
 * computation. Each rank makes its own seeded choices: the order in which it begins and ends them,
 * whether it waits or polls, whose memory a result is in, and what lies on the GPU.
 */
#pragma once

#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/random_collective.h"

enum { KEPT_RESULTS = 24 };

typedef struct {
    hearsay_session *h;
    twin_mode mode;
    cudaStream_t stream;
    bool prints; /* each outcome, in the order of the drills */
    uint64_t seed, draws;
    hearsay_result kept[KEPT_RESULTS]; /* used again by later drills, and left to hearsay_close */
    struct attempt *attempts;
    int count;
} batch;

batch open_batch(hearsay_session *, twin_mode, uint64_t seed);

/* All ranks give the same drills, which must last until the end. Some of them share a name. */
void begin_batch(batch *, const drill *, int count);
void end_batch(batch *);

/* Both, and the last drill is begun without a request. */
void run_batch(batch *, const drill *, int count);

/* Closes the session too. */
void close_batch(batch *);
