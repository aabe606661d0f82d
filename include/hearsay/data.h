/* Partitions a data set into shares, one for each rank. It needs no session and sends nothing.
 *
 *     hearsay_partition partition = {.samples = 60000, .shares = hearsay_size(h), .seed = 1};
 *     hearsay_deal(&partition, hearsay_rank(h), epoch, order, &count);
 *
 * Every sample is in exactly one share, and stays there from epoch to epoch. The outcome depends on
 * the arguments alone, on any machine, so a run can resume at any step.
 */
#ifndef HEARSAY_DATA_H
#define HEARSAY_DATA_H

#include <hearsay.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hearsay_split {
    /* The sizes of these shares differ by at most 1. */
    HEARSAY_SHUFFLED,
    HEARSAY_SORTED, /* by label, so that a share has few classes */

    /* Each class is cut in proportions drawn from Dirichlet(alpha, ..., alpha). Sizes differ. */
    HEARSAY_DIRICHLET
} hearsay_split;

/* A zero field selects the default. All ranks must give the same values. */
typedef struct hearsay_partition {
    size_t samples;
    int shares; /* 0 means 1 */
    hearsay_split split;
    uint64_t seed;
    /* A label for each sample, of any value, in the host's memory. HEARSAY_SHUFFLED needs none, but
     * passing them changes which shuffle is made. */
    const int64_t *labels;
    /* For HEARSAY_DIRICHLET, and above 0. Near 0 each class lands in one share; at infinity all
     * shares have the same mix. */
    double alpha;
    uint64_t reserved[4]; /* room for later fields; must be 0 */
} hearsay_partition;

/* Lists the samples of one share, as if dealing cards. It sets *count to the share's size, which
 * may be 0. Unless NULL, `order` must have room for that many, and receives the samples' indices,
 * shuffled anew for each epoch. Shares, epochs and samples are numbered from 0. Any thread may call
 * it. */
hearsay_status hearsay_deal(const hearsay_partition *partition, int share, int64_t epoch,
                            size_t *order, size_t *count);

#ifdef __cplusplus
}
#endif

#endif
