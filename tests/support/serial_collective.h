/* The reference for the public collectives: computes, serially in one process, what a case of
 * random_collective.h must leave on one member. */
#pragma once

#include "tests/support/random_collective.h"

typedef struct {
    void *values;               /* the result; or for a member without one, its data */
    size_t count;               /* of elements or rows */
    size_t counts[MAX_MEMBERS]; /* received from each member, if concatenated */
    int64_t *indices;           /* of a sparse all-reduce */
} outcome;

outcome serial_outcome(const collective_case *, int member);
void free_outcome(outcome *);

/* Returns the index of the first element whose bits differ, or `count`. If the operation does
 * arithmetic, any NaN matches any other. */
size_t first_difference(const collective_case *, const void *a, const void *b, size_t count);
