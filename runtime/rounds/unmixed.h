/* Constants and buffers are parts of the model that no round mixes. They travel only in a
 * broadcast, bit for bit, whatever their types, strides and devices. */
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/model/model.h"

/* Which tensors travel, and among whom. All of the group must have the same such tensors. */
typedef struct {
    hearsay_kind kind;
    bool slices;    /* the tensors that are slices, or else those that are whole */
    hs_group group; /* not zeroed */
} hs_unmixed;

/* Gives the group the tensors of the rank that has done the most steps, or of the lowest such rank.
 * It runs on the default stream, and sends nothing if there are no such tensors. Contiguous host
 * memory that has the right bits already is not written, so it may be a read-only or a shared
 * mapping of a file. */
hearsay_status hs_unmixed_broadcast(hs_engine *, hs_model *, hs_unmixed, int64_t steps_done);
