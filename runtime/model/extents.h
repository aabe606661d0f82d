/* The memory that the program's tensors occupy, kept in order to refuse a tensor that overlaps
 * another. Hearsay would otherwise write two results to one place.
 *
 * An array with gaps counts only up to its first gap, since other arrays may lie in the gaps. */
#pragma once

#include "runtime/model/tensor.h"

/* Initialise by zeroing. Both members are tsearch trees. */
typedef struct {
    void *fixed;
    void *movable; /* only until the first may be stale */
    bool may_be_stale;
} hs_extents;

/* Fails if one of the tensor's arrays overlaps another of its own, or one that has been added. */
hearsay_status hs_extents_check(const hs_extents *, const hearsay_tensor *);

/* The tensor's name must outlive the entry. If memory runs out, nothing is added. */
hearsay_status hs_extents_add(hs_extents *, const hearsay_tensor *);
void hs_extents_remove(hs_extents *, const hearsay_tensor *);

/* Once a program trains, it may free a movable tensor's memory and reuse it for another tensor
 * before it moves the first. So from this call on, movable tensors occupy nothing. */
void hs_extents_forget_movable(hs_extents *);

void hs_extents_free(hs_extents *);
