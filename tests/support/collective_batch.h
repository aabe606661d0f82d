/* Runs a batch of random cases (random_collective.h) through the public collectives, and fails the
 * rank unless each result matches the serial computation (serial_collective.h).
 *
 * Each rank makes its own seeded choices: the order in which it begins and ends the collectives,
 * whether it waits or polls, who allocates a result, and which buffers are on the GPU.
 */
#pragma once

#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/random_collective.h"

enum { KEPT_RESULTS = 24 };

typedef struct {
    hearsay_session *h;
    mirror_mode mode;
    cudaStream_t stream;
    bool prints; /* whether to print each outcome, in the order of the cases */
    uint64_t seed, draws;
    hearsay_result kept[KEPT_RESULTS]; /* reused by later cases, and freed by hearsay_close */
    struct case_state *states;
    int count;
} batch;

batch open_batch(hearsay_session *, mirror_mode, uint64_t seed);

/* All ranks must pass the same cases, which must stay valid until end_batch. Some of the
 * collectives share a name. */
void begin_batch(batch *, const collective_case *, int count);
void end_batch(batch *);

/* Begins and ends a batch. The last case uses the blocking form, without a request. */
void run_batch(batch *, const collective_case *, int count);

/* Closes the session too. */
void close_batch(batch *);
