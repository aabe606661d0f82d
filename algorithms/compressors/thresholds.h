/* The methods that keep what is above a threshold, which they estimate from the vector's moments.
 *
 * The count that passes varies, and a message's size may not. So it is top-k's, for a cap on that
 * count, and the entries that do not pass travel as zeros. That also makes the survivors of any
 * threshold cheap to count.
 */
#pragma once

#include "algorithms/compressors/compressor.h"

/* For a method that aims at k of that many entries. */
size_t hs_threshold_cap(const hs_compressor *, size_t k, size_t count);
size_t hs_threshold_scratch(size_t count);

/* Of `top`, the greatest entries of v up to the cap, drops those that do not pass. Returns how many
 * do. It waits for the device. */
size_t hs_threshold_apply(const hs_compressor *, hs_difference v, size_t k, float *top);
