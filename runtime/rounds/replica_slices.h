/* Where a model is cut among the ranks of a replica. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/model/model.h"

typedef struct {
    hs_range parameters, gradients; /* of the same tensors */
} hs_replica_slice;

/* Members have as many gradients as can be. Frozen tensors go with their neighbours. */
hs_replica_slice hs_replica_slice_of(const hs_model *, const hs_config *, int member);
