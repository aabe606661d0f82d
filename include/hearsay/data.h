/* Shares out a data set, with no session and no traffic.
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

/* A zero field means the usual case. All ranks give the same. */
typedef struct hearsay_partition {
    size_t samples;
    int shares; /* 0 means 1 */
    hearsay_split split;
    uint64_t seed;
    /* On the host, any number for each sample. A shuffle needs none; with them it is another. */
    const int64_t *labels;
    /* HEARSAY_DIRICHLET needs one above 0. Near 0 a class lands in one share; at infinity all
     * shares have the same mix. */
    double alpha;
    uint64_t reserved[4]; /* room for later fields; must be 0 */
} hearsay_partition;

/* Sets *count to the size of a share, which may be 0. Unless NULL, `order` has room for that many,
 * and receives the share's samples, shuffled anew for each epoch. Shares, epochs and samples are
 * numbered from 0. Any thread may call it. */
hearsay_status hearsay_deal(const hearsay_partition *partition, int share, int64_t epoch,
                            size_t *order, size_t *count);

#ifdef __cplusplus
}
#endif

#endif
