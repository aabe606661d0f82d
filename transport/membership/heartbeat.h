/* Heartbeats and the failure detector.
 *
 * A rank sends a heartbeat to each of its neighbours on the control plane at a fixed interval, and
 * takes a neighbour for dead when nothing has come from it for faults.peer_timeout. A heartbeat has
 * no format of its own: every control message (flow_control.h) counts as one. Time for which this
 * rank was itself suspended does not count as silence.
 *
 * The control plane (control_plane.h) owns the detector, and tells the other ranks what it finds.
 * All ranks here are dense ranks, and all times are seconds on the transport's clock.
 */
#pragma once

#include "transport/flow_control.h"

/* The most neighbours that a rank has on the control plane. */
enum { HS_CONTROL_DEGREE = 5 };

/* The owner fills in all but `next_beat`, and starts each `heard_at` at `now`. */
typedef struct {
    hs_flow_control *flow_control;
    double interval, timeout;
    double now, next_beat; /* `now` is the time of the latest poll */
    int degree, neighbours[HS_CONTROL_DEGREE];
    double heard_at[HS_CONTROL_DEGREE]; /* by index in `neighbours` */
} hs_heartbeat;

/* Queues a control message for every neighbour, whether or not a heartbeat is due. */
void hs_heartbeat_send(const hs_heartbeat *);

/* Advances the clock, and sends heartbeats if they are due. Returns whether they were. */
bool hs_heartbeat_poll(hs_heartbeat *, double now);

/* Records a control message from `peer`. Returns the peer's index in `neighbours`, or -1. */
int hs_heartbeat_receive(hs_heartbeat *, int peer);

/* If a neighbour had been silent for the timeout at the latest poll, returns the rank at fault.
 * Otherwise returns -1. */
int hs_heartbeat_failed_rank(const hs_heartbeat *, hs_transport *);
