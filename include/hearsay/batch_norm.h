/* Batch norm over the batches of several ranks, as if they were one.
 *
 * Your kernels reduce this rank's batch to two numbers for each channel, and these calls turn them
 * into the numbers of the whole batch.
 *
 *     hearsay_batch_norm layer = {.name = "bn1", .channels = 64};
 *     hearsay_batch_norm_forward(h, &layer, rows, mean, variance, NULL);
 *     xhat = (x - mean) / sqrt(variance + epsilon);
 *     y = gamma * xhat + beta;
 *     ...
 *     hearsay_batch_norm_backward(h, &layer, rows, of_dy, of_dy_xhat);
 *     dx = gamma * (dy - of_dy - xhat * of_dy_xhat) / sqrt(variance + epsilon);
 *
 * Each call is one blocking collective of hearsay/collectives.h. So every member must call, even
 * with an empty batch, and all get the same bits. If the loss of a rank aborts a call and the job
 * goes on, the result is that of this rank's own batch.
 */
#ifndef HEARSAY_BATCH_NORM_H
#define HEARSAY_BATCH_NORM_H

#include <hearsay.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A zero field selects the default. */
typedef struct hearsay_batch_norm {
    const char *name; /* the name of its collectives */
    size_t channels;

    /* The members: ranks in ascending order, including this rank. NULL means all ranks. */
    const int *ranks;
    int rank_count;

    uint64_t reserved[4]; /* room for later fields; must be 0 */
} hearsay_batch_norm;

/* In both calls, `count` is how many values each channel has on this rank: the batch's size, times
 * the pixels of an image. The arrays have an entry for each channel, on the host or a GPU. If
 * `count` is 0 what they hold is ignored, and if it is 0 on all members they become 0. */

/* Replaces this rank's mean and variance by the whole batch's. A variance is divided by the count,
 * not by one less. Unless NULL, *total, on the host, receives the sum of the counts. */
hearsay_status hearsay_batch_norm_forward(hearsay_session *session, const hearsay_batch_norm *layer,
                                          size_t count, float *mean, float *variance,
                                          size_t *total);

/* On entry the arrays hold this rank's sums of dy and of dy * xhat. They are replaced by the means
 * of those over the whole batch. The sums are also this rank's gradients of beta and gamma, so copy
 * them first. */
hearsay_status hearsay_batch_norm_backward(hearsay_session *session,
                                           const hearsay_batch_norm *layer, size_t count,
                                           float *of_dy, float *of_dy_xhat);

#ifdef __cplusplus
}
#endif

#endif
