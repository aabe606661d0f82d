/* A NaN or an Inf must not leave its rank. These find one, and name it. */
#pragma once

#include "runtime/model/flat_buffer.h"

/* Whether those of a message's numbers are finite that lie in this stripe of its bytes. */
bool hs_nonfinite_is_absent(hs_float_layout, const void *chunk, size_t first, size_t bytes);

/* Fails with the first entry of `source` that is not finite. `source` is laid out
 * as the vector is, on its device. */
hearsay_status hs_nonfinite_fail(const hs_flat_buffer *, const float *source);

/* Fails with the first such entry of an array in the host's memory, which has one. */
hearsay_status hs_nonfinite_fail_in(const char *tensor, const void *data, size_t count,
                                    hearsay_type);
