/* The backward pass against finite differences. */
#pragma once

#include "model.h"

/* On the batch that the model holds. Prints each matrix's relative error, and fails if one is
 * greater than float32 explains. The weights end as they were. */
bool check_gradients(model *, uint64_t seed);
