/* A test model for comparing devices. Its tensors can be of mixed types, kinds and alignments, and
 * each of their arrays can be on the host or on the GPU. */
#pragma once

#include "tests/gpu/mirrored_buffer.h"

enum { MIXED_TENSORS = 7 };

typedef struct {
    size_t count; /* of each of the first two tensors */
    /* If false, the model is only those two, in float32 and contiguous, so they are used in place.
     */
    bool varied;
    mirror_mode mode;
    /* Bit 3t + a keeps array a (data, gradient, master copy) of tensor t on the host. */
    uint32_t on_host;
} mixed_options;

typedef struct {
    hearsay_session *h;
    mirror mirror;
    hearsay_tensor tensors[MIXED_TENSORS]; /* with their addresses in `mirror.host` */
    int tensor_count;
} mixed_model;

/* Adds the tensors, with this rank's own random values, but does not call hearsay_start. */
mixed_model add_mixed_model(hearsay_session *, mixed_options);

/* Computes and applies a gradient, with Hearsay's calls. */
void step_mixed_model(mixed_model *);

/* Closes the session too. Returns a hash of every value that the program has seen. */
uint64_t close_mixed_model(mixed_model *);
