/* What the two halves of the virtual network share: wires.c, and its line in line.c. */
#pragma once

#include "tools/simulator/network.h"

/* The ranks that one transport connects. */
typedef struct hs_mesh {
    hs_wires *wires;
    uint64_t name;
    int count;
    struct hs_port *ports; /* by place */
    struct hs_mesh *next;

    int arrivals; /* while it is being connected */
    bool has_failed;
} hs_mesh;

typedef struct hs_shipment {
    struct hs_port *from, *to;
    hs_message *send;     /* that ends when it arrives, or NULL */
    struct hs_host *host; /* in place of those, for a datagram */
    uint64_t tag;
    size_t bytes;
    struct hs_shipment *next;
    char data[];
} hs_shipment;

typedef struct {
    hs_shipment *first, *last;
} hs_shipments;

void hs_shipments_push(hs_shipments *, hs_shipment *);
/* For `free`, or NULL. */
hs_shipment *hs_shipments_pop(hs_shipments *);

typedef struct hs_host {
    hs_oob oob;
    hs_wires *wires;
    int rank;
    hs_shipments datagrams;
    double sends_until, receives_until;
    hs_usage usage;
} hs_host;

struct hs_wires {
    hs_world *world;
    hs_wiring wiring;
    uint64_t draws;
    hs_host *hosts;
    const char **names;
    hs_mesh *first, *meshes;
    uint64_t *contacts; /* a bit for each pair of ranks */
};

/* In [0, 1). */
double hs_wires_draw(hs_wires *);

double hs_wires_open_at(const hs_wires *, int from, int to);

/* NULL if memory runs out. */
hs_mesh *hs_mesh_of(hs_wires *, uint64_t name, const hs_rank_map *);
hs_connection hs_connection_to(hs_mesh *, int dense_rank);

extern const hs_oob hs_sim_oob;
