/* Checks the backward pass against finite differences, for train.check_gradients. */
#pragma once

#include "model.h"

/* Uses the batch that the model holds. Prints each matrix's relative error, and fails if any is
 * greater than float32's rounding explains. The weights are restored afterwards. */
bool check_gradients(model *, uint64_t seed);
