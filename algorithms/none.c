/* No communication between start and finish: the baseline for time. */
#include "algorithms/algorithm.h"

static hearsay_status declare(hs_plan *plan)
{
    plan->exchange = HS_NOTHING;
    return HEARSAY_OK;
}

const hs_algorithm hs_none = {
    .summary = "no communication until the finish",
    .declare = declare,
};
