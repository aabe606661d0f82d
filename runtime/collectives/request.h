/* A request is one rank's part in a named collective. The caller creates it (request.c) and adds it
 * to the queue, which owns it until `state.has_ended` is set. The caller then reads the outcome and
 * frees the request. */
#pragma once

#include "runtime/collectives/protocol.h"
#include "runtime/collectives/reduce_ops.h"
#include "runtime/engine/client.h"

#include <sys/queue.h>

/* How many collectives a group has been told to run. A rank can be lost when only some members have
 * had a response, and the coordinator detects that by comparing the members' `history`. */
typedef struct {
    uint64_t ordered; /* responses received for this group */
    uint64_t history; /* `ordered`, as it was at the group's first request in `epoch` */
    uint64_t epoch;
    size_t count;
    int ranks[];
} hs_group_history;

typedef enum {
    HS_SUCCEEDED,
    HS_ABORTED, /* by the loss of a rank */
    HS_ROOT_IS_LOST
} hs_request_outcome;

struct hearsay_request {
    hs_protocol_request *message;
    hs_group_history *group_history;
    size_t members, own, root; /* the group's size, and two group ranks */
    hs_device *gpu;            /* if any of its memory is there */
    hs_buffer data;
    size_t *send_counts; /* to each member, if counts differ */
    double *weights;     /* of each member, in a neighbour mean */

    /* The buffer for the result, with room for `room` bytes. If the result does not fit or would
     * overlap the data, it goes to `allocated`, which is likewise on the host or on the GPU. */
    hs_buffer output;
    size_t room;

    /* Written by the queue, and read by the caller once the request has ended. */
    size_t *recv_counts; /* by group rank, the counts of the response: see hs_protocol_count */
    void *allocated;
    size_t arrived; /* bytes of the result */
    size_t survivors;
    hs_request_outcome outcome;
    hs_request_state state;

    /* Used only by the queue. */
    struct hearsay_request *next;
    bool is_fused;     /* with the next request */
    uint64_t sequence; /* in the order of sending to the coordinator */
    hs_protocol_missing missing;

    /* Used only by the caller. */
    const struct hs_results *results;
    LIST_ENTRY(hearsay_request) link; /* in the list of `results` */
    char *packed;                     /* a sparse sum's data */
    hearsay_result *result;
    size_t result_room;
    bool result_on_gpu, may_allocate;
};

static inline size_t hs_sparse_row_width(const hs_protocol_request *m)
{
    return m->row * hs_datatypes[m->type].width;
}

/* The bytes that so many rows of a sparse sum take when packed: indices, values and padding. */
static inline size_t hs_sparse_rows_bytes(const hs_protocol_request *m, size_t rows)
{
    return (rows * (sizeof(int64_t) + hs_sparse_row_width(m)) + 7) / 8 * 8;
}

/* ---- Running a request: dispatch.c ---- */

/* The tables to which the running collective points. Starts zeroed. */
typedef struct {
    const hs_rank_map *rank_map; /* of the current epoch */
    hs_reduce_op reduce_context;
    int *dense_ranks;
    hs_buffer *outgoing, *incoming;
    double *weights;
    size_t room;
} hs_dispatch;

/* Makes the collective that carries out an ordered request among the surviving members. Its count
 * is 0 if there is nothing to do. It is valid until the next call. */
hearsay_status hs_dispatch_request(hs_dispatch *, hearsay_request *, const hs_rank_map *,
                                   hs_collective *);

void hs_dispatch_close(hs_dispatch *);
