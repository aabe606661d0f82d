/* No communication between start and finish: the baseline for time. */
#include <hearsay/algorithm.h>

static void declare(hearsay_plan *plan)
{
    plan->exchange = HEARSAY_EXCHANGE_NONE;
}

const hearsay_algorithm hs_none = {
    HEARSAY_PLUGIN_VERSION,
    .name = "none",
    .summary = "no communication until the finish",
    .declare = declare,
};
