/* What the two halves of the virtual network share: wires.c, and its line in line.c. */
#pragma once

#include "tools/simulator/network.h"

/* The ranks that one transport connects. */
typedef struct hs_mesh {
    hs_sim_network *network;
    uint64_t name;
    int count;
    struct hs_port *ports; /* by place */
    struct hs_mesh *next;

    int arrivals; /* while it is being connected */
    bool has_failed;
} hs_mesh;

typedef struct hs_packet {
    struct hs_port *from, *to;
    hs_message *send;     /* that ends when it arrives, or NULL */
    struct hs_host *host; /* in place of those, for a datagram */
    uint64_t tag;
    size_t bytes;
    struct hs_packet *next;
    char data[];
} hs_packet;

typedef struct {
    hs_packet *first, *last;
} hs_packet_queue;

void hs_packet_queue_push(hs_packet_queue *, hs_packet *);
/* For `free`, or NULL. */
hs_packet *hs_packet_queue_pop(hs_packet_queue *);

typedef struct hs_host {
    hs_oob oob;
    hs_sim_network *network;
    int rank;
    hs_packet_queue datagrams;
    double sends_until, receives_until;
    hs_usage usage;
} hs_host;

struct hs_sim_network {
    hs_scheduler *scheduler;
    hs_sim_network_settings network_settings;
    uint64_t draws;
    hs_host *hosts;
    const char **names;
    hs_mesh *first, *meshes;
    uint64_t *contacts; /* a bit for each pair of ranks */
};

/* In [0, 1). */
double hs_sim_network_random(hs_sim_network *);

double hs_sim_network_reachable_at(const hs_sim_network *, int from, int to);

/* NULL if memory runs out. */
hs_mesh *hs_mesh_of(hs_sim_network *, uint64_t name, const hs_rank_map *);
hs_connection hs_connection_to(hs_mesh *, int dense_rank);

extern const hs_oob hs_sim_oob;
