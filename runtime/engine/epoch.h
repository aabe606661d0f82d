/* What lasts for as long as the members stay the same: a transport, and all that runs over it. */
#pragma once

#include "transport/collectives/collective.h"
#include "transport/membership/control_plane.h"
#include "transport/membership/oob.h"

/* In the order in which a wait is blamed on them. The last is the engine's own. */
typedef enum {
    HS_REPLICA_STREAM,
    HS_ROUND_STREAM,
    HS_DEFAULT_STREAM,
    HS_NAMED_STREAM,
    HS_BARRIER_STREAM,
    HS_STOP_STREAM
} hs_stream_id;

typedef struct {
    hs_rank_map rank_map;
    uint64_t name; /* the same on all its ranks, and fit to be shown */
    hs_transport *transport;
    hs_control_plane *control;
    hs_flow_control *flow_control;
    hs_stream *streams[HS_STREAM_COUNT];
    bool is_silent;

    bool is_stopping; /* the ranks agree on the step, or have done so */
    int64_t stop_step;
    double stopping_since;
} hs_epoch;

/* It takes over the transport and the roster. Call hs_epoch_close whatever the result. */
hearsay_status hs_epoch_open(hs_epoch **, hs_connection, hs_rank_map, double peer_timeout,
                             double stall_timeout);

/* Ends all traffic, so that nothing writes to anyone's memory any more. */
void hs_epoch_stop(hs_epoch *);

void hs_epoch_close(hs_epoch *);
