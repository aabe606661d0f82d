/* A layout says where the entries of a float32 vector lie in the program's memory, as a list of
 * arrays, and copies between the two.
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
 * set again with the same count. If that changes nothing, nothing is written, so another thread may
 * be gathering the array. */
hearsay_status hs_layout_set(hs_layout *, size_t index, const hs_array *);

/* Updates the table if an array has changed. Call it before the next two functions. */
void hs_layout_refresh(hs_layout *);

void hs_layout_gather(const hs_layout *, float *vector);
hearsay_status hs_layout_scatter(const hs_layout *, const float *vector);

/* These copy a range of one array's entries, to or from their place in the vector. They need no
 * table. */
void hs_layout_gather_part(const hs_layout *, size_t index, hs_range, float *vector);
hearsay_status hs_layout_scatter_part(const hs_layout *, size_t index, hs_range,
                                      const float *vector);
