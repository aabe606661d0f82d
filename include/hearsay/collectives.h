/* Collectives for the program's own data, at any time between hearsay_open and hearsay_close.
 *
 *     hearsay_collective mean = {HEARSAY_ALLREDUCE, "loss", &loss, 1, .reduction = HEARSAY_MEAN};
 *     hearsay_begin(h, &mean, &request);
 *     ...
 *     hearsay_wait(h, &request);
 *
 * Collectives are matched by name and members, so ranks may begin them in any order. Among the
 * same members, the k-th use of a name on one rank is matched with its k-th use on the others.
 */
#ifndef HEARSAY_COLLECTIVES_H
#define HEARSAY_COLLECTIVES_H

#include <hearsay.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hearsay_operation {
    /* These work in place on `data`. All members give the same count. */
    HEARSAY_ALLREDUCE,
    HEARSAY_REDUCE,         /* on `root`; the others' data stays */
    HEARSAY_BROADCAST,      /* from `root` */
    HEARSAY_NEIGHBOUR_MEAN, /* the sum of weights[i] times member i's data */
    HEARSAY_BARRIER,        /* has no data */

    /* These fill `result`, in the order of the members. */
    HEARSAY_REDUCE_SCATTER,   /* member i of n gets entries count·i/n up to count·(i + 1)/n */
    HEARSAY_ALLGATHER,        /* here and below, counts may differ */
    HEARSAY_GATHER,           /* on `root`, which alone needs a result */
    HEARSAY_SCATTER,          /* the data of `root`, split by its `counts` */
    HEARSAY_ALLTOALL,         /* each member's data, split by its `counts` */
    HEARSAY_SEND,             /* to `root`, with no result. It ends only once that rank receives */
    HEARSAY_RECEIVE,          /* from `root`, with no data */
    HEARSAY_SPARSE_ALLREDUCE, /* a sum or mean of rows, by `indices` */
} hearsay_operation;

/* Sums are made in the order of the members, and 16-bit ones in float32, unless run.sum_order
 * is `tree`. Integers wrap and have no
 * mean; bytes are unsigned. The minimum or maximum of a NaN and a number is NaN. */
typedef enum hearsay_reduction {
    HEARSAY_SUM,
    HEARSAY_MEAN,
    HEARSAY_MIN,
    HEARSAY_MAX
} hearsay_reduction;

/* The receive buffer of a collective. Start from a zeroed struct. Either set `data` and `room` to
 * memory of your own, or leave them zero. Hearsay then allocates on the same device as the
 * collective's `data`, and reuses or grows that memory when you use the result again. */
typedef struct hearsay_result {
    void *data;
    size_t room;      /* the capacity of `data`, in bytes */
    size_t count;     /* the elements that arrived, or a sparse sum's rows */
    size_t *counts;   /* NULL, or your array, to receive how many came from each member */
    int64_t *indices; /* a sparse sum's distinct rows, ascending; owned by Hearsay, on the host */
    void *allocation; /* private to Hearsay */
    uint64_t reserved[2]; /* room for later fields; must be 0 */
} hearsay_result;

/* A zero field selects the default, and a field that the operation does not use is ignored. `data`
 * and `result` are owned by Hearsay until the collective ends. The rest is copied. */
typedef struct hearsay_collective {
    hearsay_operation operation;
    const char *name; /* 1 to 255 bytes */
    void *data;       /* on the host or a GPU, aligned to its type */
    size_t count;     /* elements; or a sparse sum's rows */
    hearsay_type type;
    hearsay_reduction reduction;
    int root; /* a rank */
    hearsay_result *result;

    /* The members: ranks in ascending order, including this rank. NULL means all ranks. */
    const int *ranks;
    int rank_count;

    /* On the host, with an entry for each member. */
    const size_t *counts;  /* NULL splits as HEARSAY_REDUCE_SCATTER does */
    const double *weights; /* a member whose weight is 0 sends nothing to this rank */

    /* For a sparse sum. Indices are on the host or a GPU, at least 0, in any order, and may
     * repeat. */
    const int64_t *indices;
    size_t row; /* elements for each index; 0 means 1 */

    uint64_t reserved[4]; /* room for later fields; must be 0 */
} hearsay_collective;

typedef struct hearsay_request hearsay_request;

/* Posts a non-blocking collective, as MPI_Iallreduce does. Data on a GPU is read at this point in
 * your stream. If `request` is NULL, the call also waits for the end. On failure *request is
 * NULL. */
hearsay_status hearsay_begin(hearsay_session *session, const hearsay_collective *collective,
                             hearsay_request **request);

/* Like MPI_Test and MPI_Wait. Once the collective has ended, with success or not, these free the
 * request and set *request to NULL. If *request is NULL they do nothing. hearsay_poll never waits
 * for another rank. */
hearsay_status hearsay_poll(hearsay_session *session, hearsay_request **request);
hearsay_status hearsay_wait(hearsay_session *session, hearsay_request **request);

/* Frees what Hearsay allocated for a result, which can then be used afresh. hearsay_close frees any
 * such memory that is left. */
void hearsay_free_result(hearsay_session *session, hearsay_result *result);

#ifdef __cplusplus
}
#endif

#endif
