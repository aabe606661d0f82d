/* The engine owns all waiting.
 *
 * One step of it polls the network, advances the collectives and minds the heartbeats. A caller
 * that waits takes the steps itself, with no hand-over. At all other times the progress thread
 * takes them, so a rank that computes stays alive and its background round goes on.
 *
 * A failure is final and the same for the job. By the time a call returns one, the neighbours have
 * been told and the transport has stopped, so nothing writes to the user's memory any more.
 */
#pragma once

#include "base/log.h"
#include "transport/collective.h"
#include "transport/network.h"
#include "transport/overlay.h"

/* In the order in which a wait is blamed on them. */
typedef enum { HS_ROUND_LANE, HS_PLAIN_LANE, HS_MEETING_LANE } hs_lane_name;

typedef struct {
    const hs_network *network;
    const hs_launch *launch;
    const hs_logger *logger;
    double peer_timeout, stall_timeout;
} hs_engine_settings;

typedef struct hs_engine hs_engine;

/* Call hs_engine_close whatever the result. What the settings point to must outlive the engine. */
hearsay_status hs_engine_open(hs_engine **, const hs_engine_settings *);
void hs_engine_close(hs_engine *);

/* The job's failure, if there is one. It takes no lock and makes no system call. */
hearsay_status hs_engine_status(const hs_engine *);

/* Makes this thread's error the job's failure, unless there is one, and returns the failure. */
hearsay_status hs_engine_fail(hs_engine *, hearsay_status);

/* Allocates now what a collective on this idle lane will need. */
hearsay_status hs_engine_reserve(hs_engine *, hs_lane_name, const hs_collective *);

/* Starts a collective on an idle lane. Its callbacks run on either thread, one at a time. */
hearsay_status hs_engine_start(hs_engine *, hs_lane_name, const hs_collective *);

/* Waits until the lane is idle. */
hearsay_status hs_engine_wait(hs_engine *, hs_lane_name);

/* Both. */
hearsay_status hs_engine_run(hs_engine *, hs_lane_name, const hs_collective *);

/* Waits, at `here`, until the meeting lane is idle or another rank has begun a later round before
 * that meeting. `ahead` is then that rank's position, or else `here`. */
hearsay_status hs_engine_attend(hs_engine *, hs_position here, hs_position *ahead);

/* Tells the ranks that attend a meeting, if any do, that this one begins a round. */
void hs_engine_reach(hs_engine *, hs_position here);

/* From now on a wait that lasts until `seconds` from now fails with `cause`. */
void hs_engine_limit(hs_engine *, double seconds, const char *cause);

/* Totals since the start. `transfer` is the time for which collectives other than meetings ran,
 * and `waiting` the time for which the caller was blocked. Neither includes `mixing`. */
typedef struct {
    uint64_t bytes_sent, bytes_received;
    hs_crossings gpu;
    double compression, transfer, waiting, mixing;
} hs_costs;

/* As of the latest call above. The engine leaves `gpu` and `compression` at 0. */
hs_costs hs_engine_costs(const hs_engine *);
