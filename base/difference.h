/* Ranges of an hs_difference, for code on the host that must take one with a reader too. */
#pragma once

#include "base/device.h"

/* A range of the difference, which has a reader if the whole has. */
static inline hs_difference hs_difference_part(hs_difference v, size_t first, size_t count)
{
    v.reader.first += first;
    return (hs_difference){v.x ? v.x + first : NULL, v.base ? v.base + first : NULL, count,
                           v.reader};
}

/* The same with no reader. The workspace must have room for the range. */
static inline hs_difference hs_difference_read(hs_difference v, size_t first, size_t count,
                                               float *workspace)
{
    hs_range range = {v.reader.first + first, count};
    return (hs_difference){v.x ? v.x + first : v.reader.read(v.reader.context, range, workspace),
                           v.base ? v.base + first : NULL, count};
}
