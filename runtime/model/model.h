/* The registry of the user's tensors. Each tensor is validated as it is added. At the start of the
 * run they are laid out in three flat buffers: parameters, statistics and gradients. In each,
 * the whole tensors come before the slices. State, constants and buffers are in none. */
#pragma once

#include "base/log.h"
#include "runtime/model/extents.h"
#include "runtime/model/flat_buffer.h"

enum { HS_MAX_NAME = 255, HS_MAX_TENSORS = 250000 };

/* Names with this prefix are reserved for the state that Hearsay adds to a checkpoint. */
#define HS_OWN_PREFIX "hearsay/"

/* What hs_model_find returns for a tensor's name. */
typedef struct {
    const char *name;
    size_t tensor;    /* its index in `tensors` */
    size_t first;     /* for a parameter, the entries of the parameters added before it */
    size_t place;     /* for a parameter or a statistic, its index in its flat buffer */
    size_t gradient;  /* if it has a gradient, its index among the gradients */
    int64_t ready_at; /* the latest step in which hearsay_gradient_ready named it */
    bool is_late;     /* it is state that was added after the start */

    /* What the tensor's `strides` and `slice_of` point to. */
    size_t strides[HEARSAY_MAX_DIMENSIONS];
    hearsay_whole whole;
} hs_model_entry;

/* Another name for a tensor. A tie to a tie names the tensor behind both. */
typedef struct {
    const char *name;
    size_t tensor; /* an index in `tensors`, never of state */
} hs_tie;

/* Initialise by zeroing. */
typedef struct {
    /* In the order of adding, except that removals reorder state. Ties are not here. A tensor's
     * `strides` are NULL if it is contiguous. Adding or removing a tensor may move this array, but
     * no name and no entry. */
    hearsay_tensor *tensors;
    size_t count;
    hs_tie *ties;
    size_t tie_count;
    void *names; /* a tsearch tree of entries */
    hs_extents extents;
    size_t parameter_entries, gradient_entries;
    size_t missing_gradients;     /* the tensors with HEARSAY_LATE_GRAD whose `grad` is NULL now */
    char on_gpu[HS_MAX_NAME + 1]; /* the name of a tensor that is on a GPU, or "" */
    int gpu;                      /* that GPU's ordinal */
    hs_arena arena;
    hs_flat_buffer parameters, statistics, gradients;
} hs_model;

/* A tensor that is refused leaves the model as it was. After hs_model_lay_out, add only state. */
hearsay_status hs_model_add(hs_model *, const hearsay_tensor *);

/* Removes state, and frees its entry and its name. */
void hs_model_remove(hs_model *, hs_model_entry *);

/* As hearsay_move_tensor. A move that is refused leaves the model as it was. */
hearsay_status hs_model_move(hs_model *, hs_model_entry *, const hearsay_tensor *to);

/* Fails, naming the tensor, if a late gradient is still NULL. */
hearsay_status hs_model_check_gradients(const hs_model *, const char *call);

/* Returns the entry of the tensor that has this name or is tied to it, or NULL. */
hs_model_entry *hs_model_lookup(const hs_model *, const char *name);

/* The same, but a missing tensor is an error. `call` is the public function to name in it. */
hearsay_status hs_model_find(const hs_model *, const char *call, const char *name,
                             hs_model_entry **);

/* How the rounds use a flat buffer. */
typedef enum { HS_UNUSED, HS_IN_PIECES, HS_WHOLE_ON_GPU, HS_WHOLE } hs_need;

typedef struct {
    hs_need parameters, gradients;
} hs_model_needs;

/* Opens the devices and builds the flat buffers. Check hs_arena_status afterwards for a lack of
 * memory. */
hearsay_status hs_model_lay_out(hs_model *, int threads, hs_model_needs);

/* Warns if some parameters have a gradient and others have none, as frozen weights do. */
void hs_model_warn_of_frozen(const hs_model *, const hs_logger *);

/* Appends a line for each tie and each tensor that is not state, with the properties that all ranks
 * must share. */
void hs_model_describe(const hs_model *, hs_text *);

void hs_model_free(hs_model *);
