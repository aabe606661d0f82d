/* The simulated network. It gives each rank a transport (transport/transport.h) and an out-of-band
 * channel (transport/membership/oob.h) that run on the scheduler's virtual clock, in place of
 * libfabric and UDP. Everything above those two tables is the real code.
 *
 * Each rank has a full-duplex link of its own to a single switch. A data message has been
 * transmitted when both its sender's link and its receiver's have carried all that was posted
 * before it, and it arrives after the latency. Control messages and datagrams do not queue behind
 * data, since on a real link they would slip in between its packets.
 *
 * Links may lose some or all of their packets. A lost datagram is gone. A lost message is sent
 * again, after a pause that doubles each time as under TCP, and holds up the messages behind it.
 * Times are in seconds.
 */
#pragma once

#include "tools/simulator/scheduler.h"
#include "transport/bootstrap/connect.h"

/* The faults of the links, which are those of the hosts too: a dead rank loses all its packets. */
typedef struct {
    void *self;
    /* The share of the packets from one rank to another that is lost at `time`, which may be in the
     * future. The transport and the out-of-band channel may have networks of their own. */
    double (*loss)(void *self, int from, int to, bool on_transport, double time);
    bool (*has_exited)(void *self, int rank);
    void (*before_send)(void *self, int rank);

    double first_retry;    /* the pause before a lost message is first sent again */
    double gives_up_after; /* how long a connection tries before it breaks */
    bool reports_errors;   /* sends fail on a broken connection, instead of vanishing */
} hs_sim_faults;

typedef struct {
    int ranks;
    uint64_t seed;
    double bandwidth; /* bytes a second, in each direction */
    double latency;
    double jitter;        /* the most that is added to the latency, which reorders messages */
    double datagram_loss; /* a probability */
    double wake_delay;    /* from a completion until its rank wakes, which batches completions */
    double idle_sleep;    /* an idle rank's shortest sleep; only timers need it short */
    size_t buckets;       /* in a rank's hash table of posted receives; about one for each peer */
    size_t max_message;
    double byte_scale;  /* 0, or the bytes on a link for each byte of a vector */
    double chunk_scale; /* hs_transport.byte_scale, which sets the size of chunks */
    double oob_timeout; /* this and the next are as in hs_network_settings */
    bool continues;
    const hs_sim_faults *faults; /* or NULL */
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
