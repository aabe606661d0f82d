/* The queue is the engine's side of named collectives, and the engine's client
 * (runtime/engine/client.h).
 *
 * A request passes through three lists. The caller submits it. The queue sends its description to
 * the coordinator and keeps it pending. When the coordinator's response arrives the request is
 * ordered: it runs on the named stream after every request ordered before it. A batch is a run of
 * ordered requests that are fused into one all-reduce, or a single request.
 *
 * Only hs_queue_add may be called without the engine's lock. */
#pragma once

#include "base/log.h"
#include "runtime/collectives/coordinator.h"
#include "runtime/collectives/fusion.h"

/* A batch passes through these states in this order, and then back to the first. */
typedef enum { HS_BATCH_IDLE, HS_BATCH_PACK, HS_BATCH_RUN, HS_BATCH_UNPACK } hs_batch_state;

typedef struct {
    hs_engine_client client; /* first, so that a pointer to it is a pointer to the queue */
    const hs_logger *logger;
    double peer_timeout, stall_timeout;
    int ranks;

    _Atomic(hearsay_request *) submitted; /* a lock-free stack, the latest first */
    hearsay_request *unsent;              /* taken from that stack, the earliest first */
    uint64_t sent_count;

    hearsay_request **pending; /* by id; NULL where the id is free */
    uint32_t *free_ids;
    uint32_t ids, free_count;
    double next_query;

    hearsay_request *first, *last; /* the ordered requests */
    /* How many of their batches are complete, with every response here. */
    size_t batches;
    hs_batch_state batch_state; /* of the first batch */
    hs_collective collective;
    hs_dispatch dispatch;
    hs_fusion fusion;

    hs_coordinator coordinator;
} hs_queue;

/* `ranks` is the number that the job began with. The queue must not move afterwards. */
void hs_queue_open(hs_queue *, const hs_logger *, double peer_timeout, double stall_timeout,
                   int ranks);

/* Close the engine first. The requests stay the caller's. A zeroed queue may be closed too. */
void hs_queue_close(hs_queue *);

/* The queue owns the request until it sets `state.has_ended`. */
void hs_queue_add(hs_queue *, hearsay_request *);
