/* The mean of the models in a checkpoint, taken as hearsay_finish takes it. */
#pragma once

#include "runtime/checkpoint/shard.h"

static inline bool hs_is_of_model(const hs_part *p, size_t item)
{
    return p->kinds[item] == HS_IS_PARAMETER || p->kinds[item] == HS_IS_STATISTIC;
}

/* Gives the parameters and statistics of the first part end to end, for `free`. The parts have been
 * verified. */
hearsay_status hs_mean_of_parts(const hs_part *first, const char *checkpoint, float **mean);
