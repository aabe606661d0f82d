/* The engine's side of named collectives: it joins those that the caller has begun, and runs them
 * on one lane in the order that the matcher gives. Only `hs_queue_add` may be called without the
 * engine's lock. */
#pragma once

#include "base/log.h"
#include "runtime/collectives/coordinator.h"
#include "runtime/collectives/fusion.h"

typedef enum { HS_BETWEEN, HS_FILLING, HS_TRAVELLING, HS_EMPTYING } hs_queue_stage;

typedef struct {
    hs_engine_client client; /* first, so that a pointer to it is a pointer to the queue */
    const hs_logger *logger;
    double peer_timeout, stall_timeout;
    int ranks;

    _Atomic(hearsay_request *) begun; /* the latest first */
    hearsay_request *unjoined;        /* the earliest first */
    uint64_t joins;

    hearsay_request **joined; /* by ticket; NULL where it is free */
    uint32_t *free_ids;
    uint32_t ids, free_count;
    double next_ask;

    hearsay_request *first, *last; /* that are ordered */
    size_t batches;                /* of those, whose last order has come */
    hs_queue_stage stage;          /* of the first batch */
    hs_collective job;
    hs_dispatch plan;
    hs_fusion fusion;

    hs_coordinator coordinator;
} hs_queue;

void hs_queue_open(hs_queue *, const hs_logger *, double peer_timeout, double stall_timeout,
                   int ranks);

/* The requests stay the caller's. A zeroed queue may be closed too. */
void hs_queue_close(hs_queue *);

void hs_queue_add(hs_queue *, hearsay_request *);
