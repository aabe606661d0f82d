/* Local SGD, and post-local SGD when it has a warm-up.
 *
 *     x ← mean(x)
 *
 * Invariant: a round conserves mean(x), and leaves all ranks equal.
 */
#include "algorithms/algorithm.h"

enum { WARMUP };

static hearsay_status declare(hs_plan *plan)
{
    plan->exchange = HS_MEAN;
    plan->travels = HS_X;
    plan->base = HS_LAST_RESULT;
    plan->gradient_steps = (int64_t)plan->option[WARMUP];
    return HEARSAY_OK;
}

const hs_algorithm hs_local_sgd = {
    .summary = "the mean of the models",
    .options = {[WARMUP] = {"algorithm.warmup", HS_WHOLE, "[0, 1e15]", .fallback = "0",
                            .help = "Steps at the start in which gradients are averaged too."}},
    .declare = declare,
};
