/* What the two halves of the virtual network share: wires.c, and its line in line.c. */
#pragma once

#include "runtime/simulator/wires.h"

/* The ranks that one transport connects. */
typedef struct hs_circle {
    hs_wires *wires;
    uint64_t name;
    int count;
    struct hs_port *ports; /* by place */
    struct hs_circle *next;

    int arrivals; /* while it is being connected */
    bool has_failed;
} hs_circle;

typedef struct hs_parcel {
    struct hs_port *from, *to;
    hs_request *send;     /* that ends when it arrives, or NULL */
    struct hs_host *host; /* in place of those, for a datagram */
    uint64_t tag;
    size_t bytes;
    struct hs_parcel *next;
    char data[];
} hs_parcel;

typedef struct {
    hs_parcel *first, *last;
} hs_parcels;

void hs_parcels_push(hs_parcels *, hs_parcel *);
/* For `free`, or NULL. */
hs_parcel *hs_parcels_pop(hs_parcels *);

typedef struct hs_host {
    hs_line line;
    hs_wires *wires;
    int rank;
    hs_parcels datagrams;
    double sends_until, receives_until;
    hs_usage usage;
} hs_host;

struct hs_wires {
    hs_world *world;
    hs_wiring wiring;
    uint64_t draws;
    hs_host *hosts;
    const char **names;
    hs_circle *first, *circles;
    uint64_t *contacts; /* a bit for each pair of ranks */
};

/* In [0, 1). */
double hs_wires_draw(hs_wires *);

double hs_wires_open_at(const hs_wires *, int from, int to);

/* NULL if memory runs out. */
hs_circle *hs_circle_of(hs_wires *, uint64_t name, const hs_roster *);
hs_connection hs_connection_to(hs_circle *, int place);

extern const hs_line hs_virtual_line;
