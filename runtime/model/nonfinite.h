/* The check for NaN and Inf. A rank must not send either to its peers, so rounds test what they
 * send, and then use these functions to name the tensor and the index at fault. */
#pragma once

#include "runtime/model/flat_buffer.h"

/* Returns whether the numbers in one chunk of a message are all finite. The chunk holds the
 * message's bytes [first, first + bytes). */
bool hs_nonfinite_none_in(hs_float_layout, const void *chunk, size_t first, size_t bytes);

/* Returns HEARSAY_ERROR_POISON, naming the first entry of `source` that is not finite. `source` has
 * the buffer's layout and is on the buffer's device. For a scattered buffer NULL is the tensors. */
hearsay_status hs_nonfinite_fail(const hs_flat_buffer *, const float *source);

/* The same for the tensors of a scattered buffer, of which only those from entry `from` on are
 * read. If they are finite, the entry is named in `made`: NULL, or what a round has made of a range
 * of them, in the host's memory. */
hearsay_status hs_nonfinite_fail_in_pieces(const hs_flat_buffer *, size_t from, const float *made,
                                           hs_range);

/* The same for an array in the host's memory, which must have such an entry. */
hearsay_status hs_nonfinite_fail_in(const char *tensor, const void *data, size_t count,
                                    hearsay_type);
