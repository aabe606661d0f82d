/* Collectives for the program's own data, at any time between hearsay_open and hearsay_close.
 *
 *     hearsay_collective mean = {HEARSAY_ALLREDUCE, "loss", &loss, 1, .reduction = HEARSAY_MEAN};
 *     hearsay_begin(h, &mean, &request);
 *     ...
 *     hearsay_wait(h, &request);
 *
 * They are matched by name and members, so ranks may begin them in any order. Among the same
 * members, the k-th use of a name on one rank goes with its k-th use on the others.
 */
#ifndef HEARSAY_COLLECTIVES_H
#define HEARSAY_COLLECTIVES_H

#include <hearsay.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hearsay_operation {
    /* These leave their outcome in `data`. All members give the same count. */
    HEARSAY_ALLREDUCE,
    HEARSAY_REDUCE,         /* on `root`; the others' data stays */
    HEARSAY_BROADCAST,      /* from `root` */
    HEARSAY_NEIGHBOUR_MEAN, /* the sum of weights[i] times member i's data */
    HEARSAY_BARRIER,        /* has no data */

    /* These fill `result`, in the order of the members. */
    HEARSAY_REDUCE_SCATTER,   /* member i of n gets entries count·i/n up to count·(i + 1)/n */
    HEARSAY_ALLGATHER,        /* here and below, counts may differ */
    HEARSAY_GATHER,           /* on `root`, which alone needs a result */
    HEARSAY_SCATTER,          /* the data of `root`, cut by its `counts` */
    HEARSAY_ALLTOALL,         /* each member's data, cut by its `counts` */
    HEARSAY_SEND,             /* to `root`, with no result. It ends only once that rank receives */
    HEARSAY_RECEIVE,          /* from `root`, with no data */
    HEARSAY_SPARSE_ALLREDUCE, /* a sum or mean of rows, by `indices` */
} hearsay_operation;

/* Sums go in the order of the members, and 16-bit ones are made in float32. Integers wrap and have
 * no mean; bytes are unsigned. The least or greatest of a NaN and a number is NaN. */
typedef enum hearsay_reduction {
    HEARSAY_SUM,
    HEARSAY_MEAN,
    HEARSAY_MIN,
    HEARSAY_MAX
} hearsay_reduction;

/* Starts zeroed. Either set `data` and `room` to memory of your own, or leave them: Hearsay then
 * allocates beside the collective's `data`, and keeps or grows that when you use the result again.
 */
typedef struct hearsay_result {
    void *data;
    size_t room;      /* in bytes */
    size_t count;     /* of the elements that arrived; or of rows */
    size_t *counts;   /* NULL, or yours, to receive how many came from each member */
    int64_t *indices; /* Hearsay's, on the host: those of a sparse sum's rows, rising, each once */
    void *allocation; /* Hearsay's */
    uint64_t reserved[2]; /* room for later fields; must be 0 */
} hearsay_result;

/* A zero field means the usual case, and one that the operation has no use for is ignored.
 * `data` and `result` are Hearsay's until the collective has ended. The rest is copied. */
typedef struct hearsay_collective {
    hearsay_operation operation;
    const char *name; /* 1 to 255 bytes */
    void *data;       /* on the host or a GPU, aligned to its type */
    size_t count;     /* elements; or a sparse sum's rows */
    hearsay_type type;
    hearsay_reduction reduction;
    int root; /* a rank */
    hearsay_result *result;

    /* The members: rising ranks, with this one among them. NULL means all. */
    const int *ranks;
    int rank_count;

    /* On the host, with an entry for each member. */
    const size_t *counts;  /* NULL cuts as HEARSAY_REDUCE_SCATTER does */
    const double *weights; /* nothing travels from a member whose weight is 0 */

    /* A sparse sum's. Indices are on the host or a GPU, at least 0, in any order, and may repeat.
     */
    const int64_t *indices;
    size_t row; /* elements for each index; 0 means 1 */

    uint64_t reserved[4]; /* room for later fields; must be 0 */
} hearsay_collective;

typedef struct hearsay_request hearsay_request;

/* Sets a collective going behind the program. Data on a GPU is read at this place in your stream.
 * If `request` is NULL it also waits. On failure *request is NULL. */
hearsay_status hearsay_begin(hearsay_session *session, const hearsay_collective *collective,
                             hearsay_request **request);

/* When the collective has ended, well or not, these free the request and make *request NULL, for
 * which they then do nothing. The first never waits for another rank. */
hearsay_status hearsay_poll(hearsay_session *session, hearsay_request **request);
hearsay_status hearsay_wait(hearsay_session *session, hearsay_request **request);

/* Frees what Hearsay allocated for a result, which is then as new. hearsay_close frees the rest. */
void hearsay_free_result(hearsay_session *session, hearsay_result *result);

#ifdef __cplusplus
}
#endif

#endif
