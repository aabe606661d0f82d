/* The registry of the user's tensors. Each tensor is validated as it is added. At the start of the
 * run they are laid out in three flat buffers: parameters, statistics and gradients. */
#pragma once

#include "base/text.h"
#include "runtime/model/flat_buffer.h"

enum { HS_MAX_NAME = 255, HS_MAX_TENSORS = 250000 };

/* Names with this prefix are reserved for the state that Hearsay adds to a checkpoint. */
#define HS_OWN_PREFIX "hearsay/"

static inline size_t hs_element_bytes(hearsay_type type)
{
    return type == HEARSAY_BYTES ? 1 : hs_width(type);
}

/* What hs_model_find returns for a tensor's name. */
typedef struct {
    const char *name;
    size_t tensor;    /* its index in `tensors` */
    size_t first;     /* for a parameter, its offset in the flat buffer */
    size_t gradient;  /* if it has a gradient, its index among the gradients */
    int64_t ready_at; /* the latest step in which hearsay_gradient_ready named it */
} hs_model_entry;

/* Initialise by zeroing. */
typedef struct {
    hearsay_tensor *tensors;
    size_t count;
    void *names, *extents; /* tsearch trees, to find duplicate names and overlapping memory */
    size_t parameter_entries, gradient_entries, gradient_count;
    const char *on_gpu; /* the name of a tensor that is on a GPU, or NULL */
    int gpu;            /* that GPU's ordinal */
    hs_arena arena;
    hs_flat_buffer parameters, statistics, gradients;
} hs_model;

/* A tensor that is refused leaves the model as it was. */
hearsay_status hs_model_add(hs_model *, const hearsay_tensor *);

/* Looks a tensor up by name. `call` is the public function to name in the error. */
hearsay_status hs_model_find(const hs_model *, const char *call, const char *name,
                             hs_model_entry **);

/* Opens the devices and builds the flat buffers. Check hs_arena_status afterwards for a lack of
 * memory. */
hearsay_status hs_model_lay_out(hs_model *, int threads, bool with_gradients);

/* Appends a line for each tensor that is not state, with the properties that all ranks must
 * share. */
void hs_model_describe(const hs_model *, hs_text *);

void hs_model_free(hs_model *);
