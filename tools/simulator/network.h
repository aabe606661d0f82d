/* The simulated network. It gives each rank a transport (transport/transport.h) and an out-of-band
 * channel (transport/membership/oob.h) that run on the scheduler's virtual clock, in place of
 * libfabric and UDP. Everything above those two tables is the real code.
 *
 * Each rank has a full-duplex link of its own to a single switch. A data message has been
 * transmitted when both its sender's link and its receiver's have carried all that was posted
 * before it, and it arrives after the latency. Control messages and datagrams do not queue behind
 * data, since on a real link they would slip in between its packets. Times are in seconds.
 */
#pragma once

#include "tools/simulator/scheduler.h"
#include "transport/bootstrap/connect.h"

typedef struct {
    int ranks;
    uint64_t seed;
    double bandwidth; /* bytes a second, in each direction */
    double latency;
    double jitter;        /* the most that is added to the latency, which reorders messages */
    double datagram_loss; /* a probability */
    bool reports_resets;  /* half the sends to an unreachable rank fail instead of vanishing */
    double wake_delay;    /* from a completion until its rank wakes, which batches completions */
    double idle_sleep;    /* an idle rank's shortest sleep; only timers need it short */
    size_t buckets;       /* in a rank's hash table of posted receives; about one for each peer */
    size_t max_message;
    double byte_scale;  /* 0, or the bytes on a link for each byte of a vector */
    double chunk_scale; /* hs_transport.byte_scale, which sets the size of chunks */
    double oob_timeout; /* as in hs_network_settings */

    /* Returns when something sent now can pass from one rank to another: now, later, or INFINITY
     * for never. NULL means that no link is ever cut. */
    double (*reachable_at)(void *self, int from, int to, double now);
    void *self;
} hs_sim_network_settings;

typedef struct hs_sim_network hs_sim_network;

/* Call hs_sim_network_close whatever the result, and after hs_scheduler_close. */
hearsay_status hs_sim_network_open(hs_sim_network **, hs_scheduler *,
                                   const hs_sim_network_settings *);
void hs_sim_network_close(hs_sim_network *);

/* The rank's view of the network, for hs_session_open_over. */
hs_network hs_sim_network_for_rank(hs_sim_network *, int rank);

/* What one rank has used so far. */
typedef struct {
    double bytes;        /* sent, after scaling by byte_scale */
    uint64_t messages;   /* sent */
    size_t buffer_bytes; /* registered at present */
    int peers;           /* the ranks to which it has sent */
} hs_sim_usage;

hs_sim_usage hs_sim_network_usage(const hs_sim_network *, int rank);
