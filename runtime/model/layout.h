/* A layout says where the entries of a float32 vector lie in the program's memory, as a list of
 * arrays, and copies ranges between the two.
 *
 * One kernel copies all the contiguous arrays that the vector's device can reach, by a table of
 * segments. The other arrays are copied one by one: those that are strided, and those on the host
 * when the vector is on the GPU.
 */
#pragma once

#include "runtime/model/arena.h"

typedef struct hs_layout hs_layout;

/* Makes room for n arrays, each of which must then be set, in order. The arena owns the layout.
 * Returns NULL if the arena is exhausted. */
hs_layout *hs_layout_open(hs_arena *, hs_device *, size_t n);

/* An array whose `data` is NULL is gathered as zeros, and skipped by scattering. An array may be
 * set again with the same count, while another thread copies ranges of other arrays. If setting it
 * changes nothing, nothing is written, so that thread may be copying this array too. */
hearsay_status hs_layout_set(hs_layout *, size_t index, const hs_array *);

/* Updates the table if an array has changed. Until then every array is copied by itself. No other
 * thread may be copying. */
void hs_layout_refresh(hs_layout *);

/* Whether some array is on the host and the vector on the GPU, as of the latest refresh. */
bool hs_layout_has_host_arrays(const hs_layout *);

/* `packed` holds only the range. A failure shows when the device is next waited for. */
void hs_layout_gather(const hs_layout *, hs_range, float *packed);
void hs_layout_scatter(const hs_layout *, hs_range, const float *packed);

/* The entries from an index to the end of its array, if the device's kernels can use them where
 * they are. Otherwise it is all zeros. */
typedef struct {
    float *entries;
    size_t count;
} hs_run_in_place;

hs_run_in_place hs_layout_run_at(const hs_layout *, size_t index);

/* The part of `range` that lies in `tensor`, counted from the tensor's first entry. It is all zeros
 * if the two do not overlap. */
hs_range hs_range_in_tensor(hs_range range, hs_range tensor);
