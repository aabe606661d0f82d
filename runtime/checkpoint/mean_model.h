/* The mean of the ranks' models in a checkpoint, with the bits that hearsay_finish would give. It
 * is what `hearsay export` writes, and what a run resumes from on another number of ranks. */
#pragma once

#include "runtime/checkpoint/shard.h"

static inline bool hs_shard_is_averaged(const hs_shard *shard, size_t entry)
{
    return shard->kinds[entry] == HS_IS_PARAMETER || shard->kinds[entry] == HS_IS_STATISTIC;
}

/* Gives the means of the parameters and statistics end to end, in the first shard's order. The
 * shards must have been verified. The caller frees `*mean`, even after a failure.
 *
 * `first` is rank 0's shard, or another of the first external replica. The means of the other are
 * over the ranks with its place, so only its slices are of use. */
hearsay_status hs_mean_model_read(const hs_shard *first, const char *checkpoint, float **mean);

/* Puts those means in the model, which must have the first shard's tensors. */
hearsay_status hs_mean_model_load(const hs_shard *first, const char *checkpoint, hs_model *);
