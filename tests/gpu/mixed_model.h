/* A model whose tensors can be of every kind, each with its arrays on either device. */
#pragma once

#include "tests/gpu/mirrored_buffer.h"

enum { SPECIMEN_TENSORS = 7 };

typedef struct {
    size_t count; /* of each of the first two tensors */
    /* Else it is those two alone, in float32 and end to end, so that they are used in place. */
    bool varied;
    twin_mode mode;
    uint32_t on_host; /* bit 3t + a keeps array a of tensor t there: data, gradient, master copy */
} specimen_plan;

typedef struct {
    hearsay_session *h;
    twin twin;
    hearsay_tensor tensors[SPECIMEN_TENSORS]; /* with their addresses in the twin's `host` */
    int tensor_count;
} specimen;

/* Adds the tensors, with this rank's own random values, and does not start. */
specimen add_specimen(hearsay_session *, specimen_plan);

/* Computes and applies a gradient, with Hearsay's calls. */
void step_specimen(specimen *);

/* Closes the session too. Returns a hash of every value that the program has seen. */
uint64_t close_specimen(specimen *);
