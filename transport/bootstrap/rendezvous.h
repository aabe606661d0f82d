/* The rendezvous: a star of TCP connections around rank 0, which lasts until the fabric is up.
 *
 * Each side proves that it holds the job's token without sending it, so neither a stranger nor a
 * stale card that leads to another job can do harm.
 */
#pragma once

#include "base/sockets.h"
#include "transport/bootstrap/launch.h"

typedef struct {
    const hs_launch *launch;
    double timeout; /* for all to arrive, and for each later step */
    int *sockets;   /* by rank: rank 0 has one for each other rank, and they have sockets[0] */

    uint64_t host;      /* equal on ranks that share memory and a network stack */
    hs_ip address;      /* by which the other ranks reach this one */
    uint64_t secret[2]; /* this run's own, known to its ranks alone */
    uint64_t job[2];    /* this run's own, and fit to be shown */
} hs_rendezvous;

/* Returns when every rank has arrived. Call hs_rendezvous_close whatever the result. */
hearsay_status hs_rendezvous_open(hs_rendezvous *, const hs_launch *, double timeout);
void hs_rendezvous_close(hs_rendezvous *);

/* One record from each rank, each padded with zeros to `stride`, which is a multiple of 8 and no
 * less than this rank's own record. The caller frees `records`. */
typedef struct {
    char *records;
    size_t stride;
} hs_gathered;

/* Gives every rank everyone's record; `all` may be NULL. A rank that has failed passes its status
 * instead, and all then return that with its message. HEARSAY_ERROR_PEER means that the star
 * itself has broken. */
hearsay_status hs_rendezvous_allgather(hs_rendezvous *, hearsay_status, const void *record,
                                       size_t bytes, hs_gathered *all, hs_progress_callback);
