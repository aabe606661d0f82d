/* Synchronous data parallelism: the baseline for accuracy.
 *
 *     grad ← mean(grad), at every step
 *
 * Invariant: all ranks hold the same x.
 */
#include <hearsay/algorithm.h>

static void declare(hearsay_plan *plan)
{
    plan->exchange = HEARSAY_EXCHANGE_NONE;
    plan->gradient_steps = INT64_MAX;
}

const hearsay_algorithm hs_allreduce = {
    HEARSAY_PLUGIN_VERSION,
    .name = "allreduce",
    .summary = "the mean of the gradients at every step",
    .declare = declare,
};
