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

enum { HS_CAUSE_BYTES = 960, HS_OVERLAY_DEGREE = 5 };

/* A place in the program: after so many meetings of all ranks, at a tick of the training loop. */
typedef struct {
    int64_t meetings, tick;
    int32_t rank; /* that got there */
} hs_position;

/* Why the job cannot go on. A rank keeps the first that it finds or hears. */
typedef struct {
    int32_t status;  /* HEARSAY_OK while it can */
    int32_t culprit; /* without whom the others could go on, or -1 */
    char cause[HS_CAUSE_BYTES];
} hs_verdict;

typedef struct {
    uint64_t secret[2];
    double peer_timeout;
    const hs_roster *roster; /* borrowed */
    double beat;             /* seconds between heartbeats, and between asks about a wait */
} hs_overlay_settings;

typedef struct hs_overlay hs_overlay;

/* Writes the neighbours of `rank`, and returns how many. */
int hs_overlay_neighbours(int rank, int size, int neighbours[HS_OVERLAY_DEGREE]);

hearsay_status hs_overlay_open(hs_overlay **, hs_transport *, const hs_overlay_settings *);
/* Stop the transport first. */
void hs_overlay_close(hs_overlay *);

/* The messenger whose notes carry the overlay. */
hs_flow_control *hs_overlay_messenger(const hs_overlay *);

/* What else rides on those notes. */
hs_pairing *hs_overlay_pairing(hs_overlay *);
hs_control_stream *hs_overlay_mail(hs_overlay *);

/* Sends heartbeats and judges silence. Call it often, with the rank that this one now waits for,
 * or -1. */
void hs_overlay_tick(hs_overlay *, double now, int awaited);

/* ---- Failure ---- */

void hs_condemn(hs_overlay *, hearsay_status, int culprit, const char *format, ...) HS_PRINTF(4);

/* Condemns `rank` shortly, unless the job's real trouble is heard of first. */
void hs_suspect(hs_overlay *, int rank, const char *format, ...) HS_PRINTF(3);

/* NULL while the job can go on. */
const hs_verdict *hs_overlay_verdict(const hs_overlay *);

/* Whether every neighbour that can answer has a verdict too, so that this rank may leave. */
bool hs_verdict_is_shared(const hs_overlay *);

/* The neighbours, and when each will have been silent for the timeout. */
typedef struct {
    int count, peers[HS_OVERLAY_DEGREE];
    double dead_at[HS_OVERLAY_DEGREE];
} hs_watch;

hs_watch hs_overlay_watch(const hs_overlay *);

/* ---- The wish to stop, which any rank may raise ---- */

void hs_wish_to_stop(hs_overlay *);
bool hs_is_stop_wished(const hs_overlay *);

/* ---- Who waits for whom ---- */

/* The end of the chain in which each rank waits for the next, as far as it is known; or -1. */
int hs_root_of_wait(const hs_overlay *);

/* A rank that waits at a meeting must learn of the rounds that the others go on to. Positions
 * travel only while some rank does, so a run in step sends none. */
void hs_await_meeting(hs_overlay *, int64_t meetings_before);
void hs_reach(hs_overlay *, int64_t meetings, int64_t tick);
hs_position hs_furthest(const hs_overlay *);
