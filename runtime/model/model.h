/* The user's tensors: checked as they are added, and then sorted into vectors. */
#pragma once

#include "base/text.h"
#include "runtime/model/flat_buffer.h"

enum { HS_MAX_NAME = 255, HS_MAX_TENSORS = 250000 };

/* Names that begin so are for what Hearsay adds to a checkpoint. */
#define HS_OWN_PREFIX "hearsay/"

static inline size_t hs_element_bytes(hearsay_type type)
{
    return type == HEARSAY_BYTES ? 1 : hs_width(type);
}

/* What is known of a tensor by its name. */
typedef struct {
    size_t tensor;    /* its index */
    size_t first;     /* of its entries among the parameters, if it is one */
    size_t gradient;  /* its index among those that have a gradient, if it has one */
    int64_t ready_at; /* the latest step in which that was said to be ready */
    char name[];
} hs_model_entry;

/* Starts zeroed. */
typedef struct {
    hearsay_tensor *tensors;
    size_t count, capacity;
    void *names, *extents; /* search trees, to refuse a clash at once */
    size_t parameter_entries, gradient_entries, gradient_count;
    const char *on_gpu; /* the name of a tensor that is, or NULL */
    int gpu;            /* and that GPU's ordinal */
    hs_arena arena;
    hs_flat_buffer parameters, statistics, gradients;
} hs_model;

/* A tensor that is refused leaves the model as it was. */
hearsay_status hs_model_add(hs_model *, const hearsay_tensor *);

/* The error is for that call. */
hearsay_status hs_model_find(const hs_model *, const char *call, const char *name,
                             hs_model_entry **);

/* Opens the GPU, if one is in use, and makes the vectors. The store tells of a want of memory. */
hearsay_status hs_model_lay_out(hs_model *, int threads, bool with_gradients);

/* A line for each tensor that is not state, with all that ranks must agree on. */
void hs_model_describe(const hs_model *, hs_text *);

void hs_model_free(hs_model *);
