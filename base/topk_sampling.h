/* How top-k guesses a lower bound on its cut. A bad guess costs time and never changes a result. */
#pragma once

#include "base/random.h"

#include <math.h>

typedef struct {
    size_t samples;  /* or 0, where sampling would not pay */
    size_t stride;   /* one sample comes from each stretch of this many entries */
    size_t rank;     /* the bound is the sample of this rank, counted from the greatest */
    size_t capacity; /* more survivors than this are as unlikely as fewer than k */
} hs_topk_sampling;

static inline hs_topk_sampling hs_topk_plan_sampling(size_t count, size_t k)
{
    enum { MIN_SAMPLES = 256, MAX_SAMPLES = 32768, MIN_STRIDE = 32 };
    size_t stride = count / MAX_SAMPLES > MIN_STRIDE ? count / MAX_SAMPLES : (size_t)MIN_STRIDE;
    hs_topk_sampling plan = {count / stride, stride, 0, 0};
    /* The number of winners among the samples is about Poisson: allow five deviations each way. */
    double expected = (double)k / (double)stride;
    double rank = expected + 5 * sqrt(expected) + 8;
    plan.rank = (size_t)rank;
    plan.capacity = (size_t)(rank + 5 * sqrt(rank) + 8) * stride;
    if (plan.samples < MIN_SAMPLES || plan.rank >= plan.samples)
        plan.samples = plan.capacity = 0;
    return plan;
}

/* A random place in the stretch, so that a matrix's rows cannot fall in step with the samples. */
HS_INLINE size_t hs_topk_sample_index(size_t sample, size_t stride)
{
    return sample * stride + (size_t)((hs_random(0, sample) >> 32) * stride >> 32);
}
