/* Synchronous data parallelism: the baseline for accuracy.
 *
 *     grad ← mean(grad), at every step
 *
 * Invariant: all ranks hold the same x.
 */
#include "algorithms/algorithm.h"

static hearsay_status declare(hs_plan *plan)
{
    plan->exchange = HS_NOTHING;
    plan->gradient_steps = INT64_MAX;
    return HEARSAY_OK;
}

const hs_algorithm hs_allreduce = {
    .summary = "the mean of the gradients at every step",
    .declare = declare,
};
