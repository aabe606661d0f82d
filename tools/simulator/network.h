/* A virtual network, which gives each rank a transport and a line.
 *
 * Each rank has a link of its own to one switch. A message is through when both its
 * sender's link and its receiver's have carried all that was posted before it. Notes and datagrams
 * slip in between, as they would between packets.
 */
#pragma once

#include "tools/simulator/scheduler.h"
#include "transport/bootstrap/connect.h"

typedef struct {
    int ranks;
    uint64_t seed;
    double bandwidth; /* bytes a second, each way */
    double latency;
    double jitter;        /* the most that is added to the latency, which reorders messages */
    double datagram_loss; /* a probability */
    bool reports_breaks;  /* a send to a rank that has gone fails, and does not just vanish */
    double reaction;      /* from an arrival until the rank sees it, and all that came meanwhile */
    double least_wait;    /* of a rank for which nothing happens; only timers need it short */
    size_t buckets;       /* for a rank's posted receives: about as many as it has peers */
    size_t max_message;
    double byte_scale;  /* 0, or the bytes on a link for each byte of a vector */
    double cut_as;      /* the transports' own magnification, by which routes cut a vector */
    double oob_timeout; /* as in hs_network_settings */

    /* When something sent now from one rank can next reach another: now, later or never. */
    double (*open_at)(void *self, int from, int to, double now);
    void *self;
} hs_sim_network_settings;

typedef struct hs_sim_network hs_sim_network;

/* Call hs_sim_network_close whatever the result, after the world's. */
hearsay_status hs_sim_network_open(hs_sim_network **, hs_scheduler *,
                                   const hs_sim_network_settings *);
void hs_sim_network_close(hs_sim_network *);

/* For hs_session_open_over. */
hs_network hs_sim_network_for_rank(hs_sim_network *, int rank);

typedef struct {
    double bytes; /* that it has sent, magnified */
    uint64_t messages;
    size_t buffer_bytes; /* that it holds */
    int peers;           /* to which it has sent */
} hs_usage;

hs_usage hs_sim_network_usage(const hs_sim_network *, int rank);
