/* A track passes a collective's stripes through a window of slots, along one route. */
#pragma once

#include "transport/collectives/collective.h"
#include "transport/collectives/staging.h"

/* A lane's two channels. */
enum { HS_FIRST_HOP, HS_SECOND_HOP };

typedef struct {
    size_t first, count;
    uint64_t number; /* for the route */
    char *data;      /* the stripe: in the vector itself, or staged */
    char *inboxes;   /* one piece for each peer */
    char *landing;   /* the same on the device */
    hs_event *event;
    bool copying; /* until the mark is reached */
    hs_message *requests;
    int used;
    int awaited; /* the requests begin with these, after which the stripe is relayed */
} hs_slot;

typedef struct hs_track hs_track;

/* How a collective's stripes travel from this rank's point of view. */
typedef struct {
    void (*begin)(hs_track *, hs_slot *);
    void (*relay)(hs_track *, hs_slot *); /* may be NULL */

    bool gives, takes;    /* the stripe is read from the vector; is written to it */
    size_t piece, stripe; /* elements in a message, and in a stripe */
    size_t inboxes, inbox_bytes;
    size_t peers;  /* at most */
    bool inspects; /* by itself, in passes that it makes anyway */

    void (*fetch)(hs_track *, hs_slot *); /* NULL, or for one that stages by itself */

    int hop, from, to[2]; /* for a route that hands stripes on; a rank or -1 */

    /* For one that sends no messages: a rank that has yet to make that hop, or -1; and the last
     * step.
     */
    int (*laggard)(const hs_track *, const hs_slot *, int hop);
    void (*conclude)(hs_track *, hs_slot *);
} hs_route;

/* Stripes pass these in order. */
enum { HS_FETCH, HS_BEGIN, HS_RELAY, HS_DELIVER, HS_END, HS_STAGES };

/* Starts zeroed but for the first three. */
struct hs_track {
    hs_transport *transport;
    hs_flow_control *flow_control;
    int first_channel;

    hs_collective job;
    hs_route route;
    const hs_copy_engine *copy_engine; /* of the job's device, or NULL */
    bool staged;                       /* the network cannot use the vector itself */
    hearsay_status status;
    size_t stripes, passed[HS_STAGES];
    hs_slot slots[HS_WINDOW];

    hs_pool pool;
    hs_message *requests;
    void **pointers; /* for the callbacks */
    size_t peer_room;
};

/* It allocates only when the job needs more room than any before it. */
hearsay_status hs_track_prepare(hs_track *, const hs_collective *, hs_route);
void hs_track_start(hs_track *);
void hs_track_close(hs_track *);

/* Only the first `ready` stripes may set out. Returns whether there was work. */
bool hs_track_advance(hs_track *, size_t ready);

/* See hs_lane_post. */
void hs_track_post(hs_track *);

/* The rank that holds up its oldest stripe, or -1. */
int hs_track_awaited(const hs_track *);

/* ---- For routes. Counts are in elements, and peers are indices in the circle ---- */

void hs_track_send(hs_track *, hs_slot *, int hop, int peer, char *buffer, size_t count);
void hs_track_receive(hs_track *, hs_slot *, int hop, int peer, char *buffer, size_t count);
char *hs_inbox(const hs_track *, const hs_slot *, int index);

/* Between the pool and memory that is the device's or the host's. The slot's next stage waits. */
void hs_track_copy(hs_track *, hs_slot *, hs_parcel outside, char *in_pool, bool inward);

/* Where neighbour j's copy of the stripe is to end up. */
char *hs_destination(const hs_track *, const hs_slot *, int j);

/* The part of a stripe that a rank folds. */
typedef struct {
    size_t offset; /* in bytes */
    size_t count;
} hs_piece;

hs_piece hs_piece_of(const hs_track *, const hs_slot *, int owner);

/* Inspects that piece, and copies it unless `copy` is NULL. If not, the track has failed. */
bool hs_may_leave(hs_track *, const hs_slot *, hs_piece, void *copy);

/* Folds that piece with the others' parts, and returns whether the result may leave. */
bool hs_fold_own(hs_track *, const hs_slot *, hs_piece, hs_fold);

/* The elements in a message, for a route that has so many inboxes on some rank. */
size_t hs_piece_for(const hs_transport *, const hs_collective *, size_t inboxes);

hs_route hs_route_of_parcels(const hs_transport *, const hs_collective *);

/* An all-reduce or a broadcast, for all the ranks of a transport that has commons. */
hs_route hs_route_in_common(const hs_transport *, const hs_collective *);

/* What another route through the commons is made of. All its ranks have the same count. Each
 * publishes when it begins a stripe, if only nothing, and copies and releases when it relays it. */
hs_route hs_route_of_publishing(const hs_transport *, const hs_collective *);
void hs_publish(hs_track *, hs_slot *, const void *data, size_t count);
void hs_copy_published(hs_track *, const hs_slot *, int from, void *to, size_t count);
void hs_release_published(hs_track *, const hs_slot *);

/* The routes of a collective, which every rank chooses alike. Where there are two, each stripe
 * takes the second when it has ended the first. */
int hs_choose_routes(const hs_transport *, const hs_collective *, hs_route routes[2]);
