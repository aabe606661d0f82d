/* Where a model is cut into slices, one for each rank of a replica. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/model/model.h"

/* Two ranges that cover the same tensors. They differ where a tensor has no gradient. */
typedef struct {
    hs_range parameters, gradients;
} hs_replica_slice;

/* The slices have equal numbers of gradients, as nearly as can be. Frozen tensors go with their
 * neighbours. `member` is the rank's index within its replica. */
hs_replica_slice hs_replica_slice_of(const hs_model *, const hs_config *, int member);
