/* Lets the gradients' mean set out while the backward pass is still making them.
 *
 * The mean runs from the last entry to the first, on every rank, so ranks need not agree on which
 * tensors they announce. The caller only marks a member. The engine reads it when the mean has got
 * that far and the program's stream has too: a stream of ours that waited for the mark would hold
 * up the copies of the members before it.
 */
#pragma once

#include "runtime/rounds/dense_vector.h"

#include <stdatomic.h>

typedef struct {
    atomic_int_least64_t step; /* in which it was last marked */
    hs_event *event;           /* on a GPU */
} hs_readiness;

/* Starts zeroed. */
typedef struct {
    const hs_wire *wire;
    const hs_flat_buffer *vector;
    hs_readiness *members; /* and one more, which stands for all */
    int64_t step;          /* of the mean that is under way, or 0 */
    size_t unread, first;  /* members that the engine has yet to read, and their entries */
} hs_backward;

/* Has that collective of the wire, which is of these gradients, wait for marks in that step. */
hearsay_status hs_backward_gate(hs_backward *, hs_collective *, const hs_wire *,
                                const hs_flat_buffer *, int64_t step);

/* `member` may be the number of members, for all that have not been marked. */
hearsay_status hs_backward_mark(hs_backward *, size_t member);

/* Close the engine first. */
void hs_backward_close(hs_backward *);
