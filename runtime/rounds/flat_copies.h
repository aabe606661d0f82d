/* Which of the model's flat buffers an experiment needs as one vector.
 *
 * Most rounds work on scattered tensors piece by piece (runtime/model/pieces.h). The exceptions
 * cost a copy of 4 bytes for each entry, unless the tensors are one vector already.
 */
#pragma once

#include "runtime/config/config.h"
#include "runtime/model/model.h"

hs_model_needs hs_flat_copies_needed(const hs_config *);
