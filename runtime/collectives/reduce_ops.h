/* The types that collectives carry, and how their parts are folded into one. */
#pragma once

#include "transport/collectives/collective.h"

#include <hearsay/collectives.h>

typedef struct {
    const char *name;
    size_t width;
    bool is_float;
} hs_number_type;

extern const hs_number_type hs_number_types[HEARSAY_INT64 + 1];
extern const char *const hs_reduction_names[HEARSAY_MAX + 1];

typedef struct {
    hearsay_type type;
    hearsay_reduction reduction;
    const double *weights; /* NULL, or for a sum of floats, one for each part */
} hs_folder;

/* A collective's `fold`, for such a folder. With weights it also takes no parts at all. */
void hs_fold_numbers(const void *reduce_context, hs_reduce_args);
