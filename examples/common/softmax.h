/* Softmax and its loss, for one row of scores on either device. */
#pragma once

#include <math.h>

#ifdef __CUDACC__
#define ANYWHERE static inline __host__ __device__
#else
#define ANYWHERE static inline
#endif

ANYWHERE float greatest(const float *scores, int count)
{
    float top = scores[0];
    for (int i = 1; i < count; i++)
        top = scores[i] > top ? scores[i] : top;
    return top;
}

/* Replaces each score by exp(score − top), and returns the sum of those. */
ANYWHERE float exponentiate(float *scores, int count, float top)
{
    float total = 0;
    for (int i = 0; i < count; i++) {
        scores[i] = expf(scores[i] - top);
        total += scores[i];
    }
    return total;
}

/* Returns the cross-entropy, and replaces the scores by its gradient times `weight`. */
ANYWHERE double cross_entropy(float *scores, int count, int label, float weight)
{
    float top = greatest(scores, count), right = scores[label] - top;
    float total = exponentiate(scores, count, top);
    for (int i = 0; i < count; i++)
        scores[i] = weight * (scores[i] / total - (float)(i == label));
    return logf(total) - right;
}
