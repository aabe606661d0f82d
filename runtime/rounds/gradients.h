/* The mean of compressed gradients: each rank makes a message q, and all take grad ← Σ q / n.
 *
 * Unless the algorithm makes it,   v = grad + residual;   q = C(v);   residual = v − q.
 * Under `lowrank` the round is that of factors.h.
 */
#pragma once

#include "runtime/rounds/rounds.h"

/* At that step. The rule works on the gradients. A rank that is `finished` gives none. */
hearsay_status hs_average_compressed_gradients(hs_rounds *, int64_t step, double lr, bool finished);
