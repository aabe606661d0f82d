/* The engine's side of named collectives: it joins those that the caller has begun, and runs them
 * on one lane in the order that the matcher gives. Only `hs_queue_add` may be called without the
 * engine's lock. */
#pragma once

#include "base/log.h"
#include "runtime/collectives/coordinator.h"
#include "runtime/collectives/fusion.h"
#include "runtime/engine/epoch.h"

typedef enum { HS_BETWEEN, HS_FILLING, HS_TRAVELLING, HS_EMPTYING } hs_queue_stage;

/* Starts zeroed but for the first four. */
typedef struct {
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
    bool waits_for_missing_rank;
    int missing_rank; /* the place of one, if so */

    hearsay_request *first, *last; /* that are ordered */
    size_t batches;                /* of those, whose last order has come */
    hs_queue_stage stage;          /* of the first batch */
    hs_collective job;
    hs_dispatch plan;
    hs_fusion fusion;

    hs_coordinator coordinator;
    double stirred_at;
} hs_queue;

void hs_queue_add(hs_queue *, hearsay_request *);

/* The caller wants it to end, and will until that time at least. Only then can it stall. */
void hs_queue_mark_awaited(hearsay_request *, double now, double until);

/* Sets `*worked` if anything happened. A stall becomes the overlay's verdict. */
hearsay_status hs_queue_step(hs_queue *, hs_epoch *, double now, bool *worked);

/* Whether there is work in hand; and whether a letter may bring some at any time. */
bool hs_queue_is_busy(const hs_queue *, const hs_epoch *);
bool hs_queue_is_listening(const hs_queue *);

/* When an epoch is closed: cuts short what was ordered, and joins the rest again in the next. */
void hs_queue_reconfigure(hs_queue *);

/* The requests stay the caller's. */
void hs_queue_close(hs_queue *);
