/* The user's tensors, and the flat float32 vectors through which Hearsay sees them. */
#pragma once

#include "base/device.h"
#include "base/text.h"

enum { HS_MAX_NAME = 255 };

/* Some of the tensors, end to end, in the order of their adding. If they already lie so, `flat` is
 * the user's own memory; otherwise it is a copy. */
typedef struct {
    float *flat;
    size_t count;
    hs_device *device;
    hs_segment *segments; /* NULL if there is no copy */
    size_t segment_count;
} hs_vector;

/* Bring the copy up to date, and the tensors. */
void hs_vector_read(const hs_vector *);
void hs_vector_write(const hs_vector *);

/* Starts zeroed. */
typedef struct {
    hearsay_tensor *tensors;
    size_t count, capacity;
    void *names, *extents; /* search trees, to refuse a clash at once */
    hs_vector parameters, statistics, gradients;
} hs_model;

/* A tensor that is refused leaves the model as it was. */
hearsay_status hs_model_add(hs_model *, const hearsay_tensor *);

/* Makes the vectors, after the last tensor. */
hearsay_status hs_model_lay_out(hs_model *, hs_device *, bool with_gradients);

/* A line for each tensor, with all that ranks must agree on. */
void hs_model_describe(const hs_model *, hs_text *);

void hs_model_free(hs_model *);
