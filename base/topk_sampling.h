/* The sampling plan that top-k uses on both the CPU and the GPU.
 *
 * Top-k estimates a lower bound on the k-th greatest magnitude from a sample, and then selects only
 * among the entries that reach the bound, the candidates. A bad estimate costs time and never
 * changes the result.
 */
#pragma once

#include "base/random.h"

#include <math.h>

typedef struct {
    size_t samples;  /* or 0, where sampling would not pay */
    size_t stride;   /* one sample comes from each range of this many entries */
    size_t rank;     /* the bound is the sample of this rank, counted from the greatest */
    size_t capacity; /* room for candidates; to get more is as unlikely as to get fewer than k */
} hs_topk_sampling;

static inline hs_topk_sampling hs_topk_plan_sampling(size_t count, size_t k)
{
    enum { MIN_SAMPLES = 256, MAX_SAMPLES = 32768, MIN_STRIDE = 32 };
    size_t stride = count / MAX_SAMPLES > MIN_STRIDE ? count / MAX_SAMPLES : (size_t)MIN_STRIDE;
    hs_topk_sampling plan = {count / stride, stride, 0, 0};
    /* The number of samples that are in the top k is about Poisson. Allow five standard deviations
     * each way. */
    double expected = (double)k / (double)stride;
    double rank = expected + 5 * sqrt(expected) + 8;
    plan.rank = (size_t)rank;
    plan.capacity = (size_t)(rank + 5 * sqrt(rank) + 8) * stride;
    if (plan.samples < MIN_SAMPLES || plan.rank >= plan.samples)
        plan.samples = plan.capacity = 0;
    return plan;
}

/* Picks a random index within the sample's range, because a fixed stride could coincide with the
 * rows of a matrix. */
HS_INLINE size_t hs_topk_sample_index(size_t sample, size_t stride)
{
    return sample * stride + (size_t)((hs_random(0, sample) >> 32) * stride >> 32);
}
