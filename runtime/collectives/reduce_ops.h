/* The data types and reduction operators of named collectives. A reduction runs on the host and
 * combines its parts, one from each rank, in the order given. Types of 16 bits are reduced in
 * float32, integer sums wrap, and min and max propagate NaN. */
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
    const double *weights; /* NULL, or one for each part in a sum of floats */
} hs_reduce_op;

/* The `reduce` callback of an hs_collective whose context is an hs_reduce_op. With weights there
 * may be no parts at all, and the result is then 0. */
void hs_reduce_op_apply(const void *reduce_context, hs_reduce_args);
