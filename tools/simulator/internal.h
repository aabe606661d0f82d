/* What the two halves of the simulated network (network.h) share: the transports in network.c, and
 * the out-of-band channel in oob.c. Nothing else includes this header. */
#pragma once

#include "tools/simulator/network.h"

/* The endpoints of the ranks that one transport connects. The first mesh has all the ranks, and
 * each attempt to reconnect after a failure makes another. */
typedef struct hs_sim_mesh {
    uint64_t id;
    int count;
    struct hs_sim_endpoint *endpoints; /* by dense rank */
    double *stalled_until; /* with faults: by ordered pair, when its lost message gets through */
    struct hs_sim_mesh *next;

    int arrivals;    /* the ranks that have reached the mesh's rendezvous */
    int probes;      /* those that have then probed the transport */
    bool has_failed; /* that rendezvous has timed out */
} hs_sim_mesh;

/* A message or a datagram in flight, with a copy of its data. */
typedef struct hs_sim_packet {
    struct hs_sim_endpoint *from, *to; /* for a message */
    hs_message *send;                  /* the request that completes on arrival, or NULL */
    struct hs_sim_host *host;          /* the destination of a datagram */
    uint64_t tag;
    size_t bytes;
    struct hs_sim_packet *next;
    char data[];
} hs_sim_packet;

typedef struct {
    hs_sim_packet *first, *last;
} hs_sim_queue;

void hs_sim_queue_push(hs_sim_queue *, hs_sim_packet *);
/* Returns the oldest packet, which the caller frees, or NULL. */
hs_sim_packet *hs_sim_queue_pop(hs_sim_queue *);

/* One rank's machine, which outlives the rank's endpoints. */
typedef struct hs_sim_host {
    hs_oob oob; /* must come first */
    hs_sim_network *network;
    int rank;
    hs_sim_queue datagrams;
    hs_sim_packet *received;            /* the datagram that the rank is reading */
    double sends_until, receives_until; /* when each direction of its link falls idle */
    hs_sim_usage usage;
} hs_sim_host;

struct hs_sim_network {
    hs_scheduler *scheduler;
    hs_sim_network_settings settings;
    uint64_t draws; /* random numbers drawn so far */
    hs_sim_host *hosts;
    const char **host_names;
    hs_sim_mesh *first, *meshes; /* the mesh of all ranks; the list of all meshes, newest first */
    uint64_t *contacts;          /* a bit for each ordered pair of ranks, set by the first send */
};

/* The next number of the network's seeded sequence, in [0, 1). */
double hs_sim_network_random(hs_sim_network *);

/* Draws whether a packet from one rank gets through to another at that time. */
bool hs_sim_network_passes(hs_sim_network *, int from, int to, bool on_transport, double time);

/* The same for a packet that must be acknowledged. */
bool hs_sim_network_connects(hs_sim_network *, int from, int to, bool on_transport, double time);

/* Returns the mesh with that id, and creates it for the first rank that asks. Returns NULL if
 * memory runs out. */
hs_sim_mesh *hs_sim_mesh_find(hs_sim_network *, uint64_t id, const hs_rank_map *);
hs_connection hs_sim_mesh_connection(hs_sim_mesh *, int dense_rank);

extern const hs_oob hs_sim_oob;
