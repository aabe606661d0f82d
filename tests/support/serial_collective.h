/* What a drill must leave on a member, computed plainly in one process. */
#pragma once

#include "tests/support/random_collective.h"

typedef struct {
    void *values;                /* the result; or for a member without one, its data */
    size_t count;                /* of elements or rows */
    size_t counts[MOST_MEMBERS]; /* that came from each member, where they lie end to end */
    int64_t *indices;            /* a sparse sum's */
} outcome;

outcome serial_outcome(const drill *, int member);
void free_outcome(outcome *);

/* The first element whose bits differ, or `count`. In arithmetic one NaN is as good as another. */
size_t first_difference(const drill *, const void *a, const void *b, size_t count);
