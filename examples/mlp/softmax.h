/* The loss of one image, on either device. */
#pragma once

#include "dataset.h"

#include <math.h>

#ifdef __CUDACC__
#define ANYWHERE static inline __host__ __device__
#else
#define ANYWHERE static inline
#endif

ANYWHERE int likeliest(const float *scores)
{
    int best = 0;
    for (int i = 1; i < CLASSES; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

/* Returns the cross-entropy, and replaces the scores by its gradient times `weight`. */
ANYWHERE double cross_entropy(float *scores, int label, float weight)
{
    float top = scores[likeliest(scores)], right = scores[label] - top, total = 0;
    for (int i = 0; i < CLASSES; i++) {
        scores[i] = expf(scores[i] - top);
        total += scores[i];
    }
    for (int i = 0; i < CLASSES; i++)
        scores[i] = weight * (scores[i] / total - (float)(i == label));
    return logf(total) - right;
}
