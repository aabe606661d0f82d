/* The engine's side of named collectives: it joins those that the caller has begun, and runs them
 * on one lane in the order that the matcher gives. Only `hs_agenda_add` may be called without the
 * engine's lock. */
#pragma once

#include "base/log.h"
#include "runtime/collectives/coordinator.h"
#include "runtime/collectives/fusion.h"
#include "runtime/engine/epoch.h"

typedef enum { HS_BETWEEN, HS_FILLING, HS_TRAVELLING, HS_EMPTYING } hs_agenda_stage;

/* Starts zeroed but for the first four. */
typedef struct {
    const hs_logger *logger;
    double peer_timeout, stall_timeout;
    int ranks;

    _Atomic(hearsay_request *) begun; /* the latest first */
    hearsay_request *unjoined;        /* the earliest first */
    uint64_t joins;

    hearsay_request **joined; /* by ticket; NULL where it is free */
    uint32_t *free_tickets;
    uint32_t tickets, free_count;
    double next_ask;
    bool waits_for_absentee;
    int absentee; /* the place of one, if so */

    hearsay_request *first, *last; /* that are ordered */
    size_t batches;                /* of those, whose last order has come */
    hs_agenda_stage stage;         /* of the first batch */
    hs_collective job;
    hs_plan plan;
    hs_fusion fusion;

    hs_matcher matcher;
    double stirred_at;
} hs_agenda;

void hs_agenda_add(hs_agenda *, hearsay_request *);

/* The caller wants it to end, and will until that time at least. Only then can it stall. */
void hs_agenda_want(hearsay_request *, double now, double until);

/* Sets `*worked` if anything happened. A stall becomes the overlay's verdict. */
hearsay_status hs_agenda_step(hs_agenda *, hs_epoch *, double now, bool *worked);

/* Whether there is work in hand; and whether a letter may bring some at any time. */
bool hs_agenda_is_busy(const hs_agenda *, const hs_epoch *);
bool hs_agenda_is_listening(const hs_agenda *);

/* When an epoch is closed: cuts short what was ordered, and joins the rest again in the next. */
void hs_agenda_regroup(hs_agenda *);

/* The requests stay the caller's. */
void hs_agenda_close(hs_agenda *);
