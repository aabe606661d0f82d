/* One rank's part in a named collective. The caller makes it, the engine has it until it has
 * ended, and the caller then reads the outcome and frees it. */
#pragma once

#include "runtime/collectives/protocol.h"
#include "runtime/collectives/reduce_ops.h"
#include "runtime/engine/client.h"

/* What the engine remembers of one list of members. */
typedef struct {
    uint64_t ordered; /* collectives among them */
    uint64_t history; /* that count, as it was at the first use in this epoch */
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
    size_t members, own, root; /* the last two are indices among the first */
    hs_device *gpu;            /* if any of its memory is there */
    hs_buffer data;
    size_t *given;   /* to each member, where counts differ */
    double *weights; /* of each member, in a neighbour mean */

    /* Where a result may go. If it cannot, the engine allocates `fresh` on the same side. */
    hs_buffer landing;
    size_t room;

    /* The engine's, and then the outcome. */
    size_t *heard; /* from each member: its count for this one; or that it wants this one's data */
    void *fresh;
    size_t arrived; /* bytes */
    size_t survivors;
    hs_request_outcome outcome;
    hs_request_state state;

    /* The engine's alone. */
    struct hearsay_request *next;
    bool is_fused;   /* with the next */
    uint64_t number; /* in the order of joining */
    hs_protocol_missing missing;

    /* The caller's alone. */
    const struct hs_results *results;
    struct hearsay_request *older, *newer;
    void *packed; /* a sparse sum's data */
    hearsay_result *result;
    size_t result_room;
    bool result_on_gpu, may_allocate;
};

/* The bytes that so many rows of a sparse sum travel as: their indices, their values, and padding.
 */
static inline size_t hs_sparse_rows_bytes(const hs_protocol_request *j, size_t rows)
{
    return (rows * (sizeof(int64_t) + j->row * hs_datatypes[j->type].width) + 7) / 8 * 8;
}

/* ---- Running it: plan.c ---- */

/* What a running collective points to. Starts zeroed. */
typedef struct {
    hs_reduce_op reduce_context;
    int *dense_ranks;
    hs_buffer *outgoing, *incoming;
    double *weights;
    size_t room;
} hs_dispatch;

/* The collective that carries out an ordered request. Its count is 0 if nothing is to be done. */
hearsay_status hs_dispatch_request(hs_dispatch *, hearsay_request *, const hs_rank_map *,
                                   hs_collective *);

void hs_dispatch_close(hs_dispatch *);
