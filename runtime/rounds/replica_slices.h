/* Where Hearsay cuts a model into slices, one for each rank that holds that model.
 *
 * If the program has cut the model itself, a rank's flat buffers begin with the tensors that all
 * ranks of the replica hold, the common ones. Only the rest is cut here, among the ranks that hold
 * the same rest (twins, in replica_tiling.h). Usually a rank has no twin but itself.
 */
#pragma once

#include "runtime/config/config.h"
#include "runtime/model/model.h"

/* Two ranges that cover the same tensors. They differ where a tensor has no gradient. */
typedef struct {
    hs_range parameters, gradients;
} hs_replica_slice;

/* Refuses a tensor that is a slice, unless the experiment has ranks to hold the rest of it. */
hearsay_status hs_replica_check_slice(const hs_config *, const hearsay_tensor *);

/* Whether the program has cut any parameter into slices. */
bool hs_replica_has_program_slices(const hs_model *);

/* The common tensors. The ranges are empty unless the program has cut the model. */
hs_replica_slice hs_replica_common(const hs_model *);

/* Slice number `index` of `count`. The slices have equal numbers of gradients, as nearly as can be,
 * and frozen tensors go with their neighbours. A model with no gradients is cut evenly. */
hs_replica_slice hs_replica_slice_of(const hs_model *, const hs_config *, int index, int count);
