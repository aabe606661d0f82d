/* The types that collectives carry, and how their parts are folded into one. */
#pragma once

#include "transport/collectives/collective.h"

#include <hearsay/collectives.h>

typedef struct {
    const char *name;
    size_t width;
    bool is_float;
} hs_datatype;

extern const hs_datatype hs_datatypes[HEARSAY_INT64 + 1];
extern const char *const hs_reduction_names[HEARSAY_MAX + 1];

typedef struct {
    hearsay_type type;
    hearsay_reduction reduction;
    const double *weights; /* NULL, or for a sum of floats, one for each part */
} hs_reduce_op;

/* A collective's `fold`, for such a folder. With weights it also takes no parts at all. */
void hs_reduce_op_apply(const void *reduce_context, hs_reduce_args);
