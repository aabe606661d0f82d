/* Heartbeats: when this rank last heard, over the transport, from the few ranks that it watches.
 *
 * A rank sends a heartbeat to each of its neighbours on the control plane at a fixed interval. A
 * heartbeat has no format of its own: every control message (flow_control.h) counts as one. Silence
 * decides nothing here; the failure detector (failure_detector.h) finds out what it means.
 *
 * All ranks here are dense ranks, and all times are seconds on `clock`.
 */
#pragma once

#include "transport/flow_control.h"
#include "transport/membership/awake_clock.h"

enum { HS_CONTROL_DEGREE = 5 /* the most neighbours */, HS_MAX_WITNESSES = 16 };

typedef struct {
    int rank;
    double heard_at;
} hs_contact;

typedef struct {
    hs_flow_control *flow_control;
    double interval, peer_timeout;
    hs_awake_clock clock;
    double next_beat;

    int degree;
    hs_contact neighbours[HS_CONTROL_DEGREE];

    /* The rank that this rank has long been waiting for, or -1. The owner sets it, and asks that
     * rank for a reply at every heartbeat. */
    hs_contact awaited;

    /* An even sample of the other ranks, or all of them in a small job. A rank is a witness of each
     * of its own witnesses. They get heartbeats only until `tests_until`, which the owner sets. */
    int witness_count;
    hs_contact witnesses[HS_MAX_WITNESSES];
    double tests_until;
} hs_heartbeat;

/* Writes the neighbours of `rank` on the control plane, and returns how many. */
int hs_control_plane_neighbours(int rank, int size, int neighbours[HS_CONTROL_DEGREE]);

hs_heartbeat hs_heartbeat_make(hs_flow_control *, hs_transport *, double interval,
                               double peer_timeout);

/* Queues a control message for every neighbour, whether or not a heartbeat is due. */
void hs_heartbeat_send(const hs_heartbeat *);

/* Advances the clock to the transport's time, and sends heartbeats if they are due. Returns whether
 * they were. */
bool hs_heartbeat_poll(hs_heartbeat *, double time);

/* Records a control message from `peer`. Returns the peer's index in `neighbours`, or -1. */
int hs_heartbeat_receive(hs_heartbeat *, int peer);

/* The seconds without a message after which a rank counts as silent. */
static inline double hs_heartbeat_silence(const hs_heartbeat *h)
{
    return 1.5 * h->interval;
}

/* Of the neighbours and the awaited rank, returns the rank that has been silent for longest, or
 * NULL if none is silent. */
const hs_contact *hs_heartbeat_most_silent(const hs_heartbeat *);

/* Whether this rank and the witnesses that are not silent are a majority of the sample. */
bool hs_heartbeat_hears_majority(const hs_heartbeat *);
