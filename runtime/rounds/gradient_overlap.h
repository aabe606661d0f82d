/* Lets the all-reduce of the gradients begin while the backward pass is still making them.
 *
 * On every rank the all-reduce runs from the last entry to the first, so ranks need not agree on
 * which tensors they announce. The caller only marks a tensor as ready. The engine takes the
 * tensor when the all-reduce needs it and, on a GPU, the kernels that compute it have finished. It
 * polls a CUDA event for that, because a CUDA stream that waited would hold up the copies of other
 * tensors.
 */
#pragma once

#include "runtime/rounds/dense_vector.h"

#include <stdatomic.h>

typedef struct {
    atomic_int_least64_t step; /* in which the tensor was last marked */
    hs_event *event;           /* on a GPU: where the program's CUDA stream was then */
} hs_readiness;

/* A position that moves from the end of the flat buffer to its start. */
typedef struct {
    size_t entry;  /* the entries from here on are done */
    size_t tensor; /* the latest that has been begun */
    size_t first;  /* that tensor's first entry */
} hs_overlap_cursor;

/* Starts zeroed. */
typedef struct {
    const hs_dense *dense;
    const hs_flat_buffer *gradients;
    hs_readiness *tensors; /* one for each, and one more that stands for all */
    int64_t step;          /* of the all-reduce that is under way, or 0 */
    hs_overlap_cursor taken;
    size_t unannounced; /* entries marked since the progress thread was last woken */
} hs_gradient_overlap;

/* Makes a collective on these gradients wait, chunk by chunk, for marks of this step. */
hearsay_status hs_gradient_overlap_begin(hs_gradient_overlap *, hs_collective *, const hs_dense *,
                                         const hs_flat_buffer *, int64_t step);

/* Marks a tensor as ready. An index equal to the number of tensors marks all that are left. */
hearsay_status hs_gradient_overlap_mark(hs_gradient_overlap *, size_t tensor);

/* Whether enough has been marked, since this last returned true, to be worth a switch of threads.
 */
bool hs_gradient_overlap_needs_engine(hs_gradient_overlap *);

/* Close the engine first. */
void hs_gradient_overlap_close(hs_gradient_overlap *);
