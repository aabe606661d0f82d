/* Local SGD, and post-local SGD when it has a warm-up.
 *
 *     x ← mean(x)
 *
 * Invariant: a round conserves mean(x), and leaves all ranks equal.
 */
#include <hearsay/algorithm.h>

enum { WARMUP };

static void declare(hearsay_plan *plan)
{
    plan->exchange = HEARSAY_EXCHANGE_MEAN;
    plan->base = HEARSAY_BASE_LAST_RESULT;
    plan->conserves = true;
    plan->gradient_steps = (int64_t)plan->option[WARMUP];
}

const hearsay_algorithm hs_local_sgd = {
    HEARSAY_PLUGIN_VERSION,
    .name = "local_sgd",
    .summary = "the mean of the models",
    .options = {[WARMUP] = {"algorithm.warmup", HEARSAY_WHOLE, "[0, 1e15]", .fallback = "0",
                            .help = "Steps at the start in which gradients are averaged too."}},
    .declare = declare,
};
