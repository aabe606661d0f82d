/* The control overlay: heartbeats, and what every rank must come to know.
 *
 * Each rank has at most five neighbours here, whatever graph the algorithm uses: two on a ring,
 * which a death cannot cut, and three on a binary tree, which makes the paths short. A rank passes
 * on whatever was news to it, and news only ever grows, so the order of arrival does not matter.
 */
#pragma once

#include "base/error.h"
#include "transport/control_stream.h"
#include "transport/membership/rank_map.h"
#include "transport/pairing.h"

enum { HS_CAUSE_BYTES = 960, HS_CONTROL_DEGREE = 5 };

/* A place in the program: after so many meetings of all ranks, at a tick of the training loop. */
typedef struct {
    int64_t barriers, half_step;
    int32_t rank; /* that got there */
} hs_peer_position;

/* Why the job cannot go on. A rank keeps the first that it finds or hears. */
typedef struct {
    int32_t status;      /* HEARSAY_OK while it can */
    int32_t failed_rank; /* without whom the others could go on, or -1 */
    char cause[HS_CAUSE_BYTES];
} hs_failure;

typedef struct {
    uint64_t secret[2];
    double peer_timeout;
    const hs_rank_map *rank_map; /* borrowed */
    double beat;                 /* seconds between heartbeats, and between asks about a wait */
} hs_control_plane_settings;

typedef struct hs_control_plane hs_control_plane;

/* Writes the neighbours of `rank`, and returns how many. */
int hs_control_plane_neighbours(int rank, int size, int neighbours[HS_CONTROL_DEGREE]);

hearsay_status hs_control_plane_open(hs_control_plane **, hs_transport *,
                                     const hs_control_plane_settings *);
/* Stop the transport first. */
void hs_control_plane_close(hs_control_plane *);

/* The messenger whose notes carry the overlay. */
hs_flow_control *hs_control_plane_flow_control(const hs_control_plane *);

/* What else rides on those notes. */
hs_pairing *hs_control_plane_pairing(hs_control_plane *);
hs_control_stream *hs_control_plane_control_stream(hs_control_plane *);

/* Sends heartbeats and judges silence. Call it often, with the rank that this one now waits for,
 * or -1. */
void hs_control_plane_poll(hs_control_plane *, double now, int awaited);

/* ---- Failure ---- */

void hs_control_plane_fail(hs_control_plane *, hearsay_status, int failed_rank, const char *format,
                           ...) HS_PRINTF(4);

/* Condemns `rank` shortly, unless the job's real trouble is heard of first. */
void hs_control_plane_suspect(hs_control_plane *, int rank, const char *format, ...) HS_PRINTF(3);

/* NULL while the job can go on. */
const hs_failure *hs_control_plane_failure(const hs_control_plane *);

/* Whether every neighbour that can answer has a verdict too, so that this rank may leave. */
bool hs_control_plane_failure_is_shared(const hs_control_plane *);

/* The neighbours, and when each will have been silent for the timeout. */
typedef struct {
    int count, peers[HS_CONTROL_DEGREE];
    double dead_at[HS_CONTROL_DEGREE];
} hs_heartbeat_deadlines;

hs_heartbeat_deadlines hs_control_plane_deadlines(const hs_control_plane *);

/* ---- The wish to stop, which any rank may raise ---- */

void hs_control_plane_request_stop(hs_control_plane *);
bool hs_control_plane_is_stop_requested(const hs_control_plane *);

/* ---- Who waits for whom ---- */

/* The end of the chain in which each rank waits for the next, as far as it is known; or -1. */
int hs_control_plane_root_of_wait(const hs_control_plane *);

/* A rank that waits at a meeting must learn of the rounds that the others go on to. Positions
 * travel only while some rank does, so a run in step sends none. */
void hs_control_plane_enter_barrier(hs_control_plane *, int64_t meetings_before);
void hs_control_plane_announce(hs_control_plane *, int64_t barriers, int64_t half_step);
hs_peer_position hs_control_plane_furthest(const hs_control_plane *);
