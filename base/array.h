/* An array in the program's memory, which may be strided. Its entries are numbered in logical
 * (row-major) order, and offsets and strides count elements. CPU and CUDA kernels share this
 * header. */
#pragma once

#include "base/inline.h"

#include <hearsay.h>
#include <stdbool.h>

/* A range of the entries of an array or a vector. */
typedef struct {
    size_t first, count;
} hs_range;

/* The innermost dimension comes first, and unused lengths are 0. A contiguous array has all zeros
 * here. */
typedef struct {
    size_t lengths[HEARSAY_MAX_DIMENSIONS], strides[HEARSAY_MAX_DIMENSIONS];
} hs_strides;

typedef struct {
    void *data; /* at any alignment */
    hearsay_type type;
    size_t count;
    hs_strides strides;
} hs_array;

HS_INLINE size_t hs_element_bytes(hearsay_type type)
{
    switch (type) {
    case HEARSAY_FLOAT64:
    case HEARSAY_INT64:
        return 8;
    case HEARSAY_FLOAT32:
    case HEARSAY_INT32:
        return 4;
    case HEARSAY_FLOAT16:
    case HEARSAY_BFLOAT16:
    case HEARSAY_INT16:
        return 2;
    default:
        return 1;
    }
}

HS_INLINE bool hs_array_is_strided(const hs_array *array)
{
    return array->strides.lengths[0] > 0;
}

/* The address of an entry. The loop has a fixed bound so that it unrolls, which keeps a kernel's
 * copy of the strides out of local memory. */
HS_INLINE char *hs_array_entry(const hs_array *array, size_t index)
{
    const hs_strides *s = &array->strides;
    size_t offset = hs_array_is_strided(array) ? 0 : index;
    for (int i = 0; i < HEARSAY_MAX_DIMENSIONS; i++) {
        if (s->lengths[i] > 0) {
            offset += index % s->lengths[i] * s->strides[i];
            index /= s->lengths[i];
        }
    }
    return (char *)array->data + offset * hs_element_bytes(array->type);
}
