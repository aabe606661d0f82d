/* The mean of the models in a checkpoint, taken as hearsay_finish takes it. */
#pragma once

#include "runtime/checkpoint/shard.h"

static inline bool hs_shard_is_model_tensor(const hs_shard *p, size_t entry)
{
    return p->kinds[entry] == HS_IS_PARAMETER || p->kinds[entry] == HS_IS_STATISTIC;
}

/* Gives the parameters and statistics of the first part end to end, for `free`. The parts have been
 * verified. */
hearsay_status hs_mean_model_read(const hs_shard *first, const char *checkpoint, float **mean);
