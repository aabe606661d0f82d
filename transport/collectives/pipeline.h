/* A track passes a collective's stripes through a window of slots, along one route. */
#pragma once

#include "transport/collectives/collective.h"
#include "transport/collectives/staging.h"

/* A lane's two channels. */
enum { HS_FIRST_PHASE, HS_SECOND_PHASE };

typedef struct {
    size_t first, count;
    uint64_t number;       /* for the route */
    char *data;            /* the stripe: in the vector itself, or staged */
    char *receive_buffers; /* one piece for each peer */
    char *device_buffers;  /* the same on the device */
    hs_event *event;
    bool copying; /* until the mark is reached */
    hs_message *requests;
    int used;
    int awaited; /* the requests begin with these, after which the stripe is relayed */
} hs_slot;

typedef struct hs_pipeline hs_pipeline;

/* How a collective's stripes travel from this rank's point of view. */
typedef struct {
    void (*begin)(hs_pipeline *, hs_slot *);
    void (*relay)(hs_pipeline *, hs_slot *); /* may be NULL */

    bool reads, writes;             /* the stripe is read from the vector; is written to it */
    size_t message_elements, chunk; /* elements in a message, and in a stripe */
    size_t receive_buffers, receive_buffer_bytes;
    size_t peers;   /* at most */
    bool validates; /* by itself, in passes that it makes anyway */

    void (*fetch)(hs_pipeline *, hs_slot *); /* NULL, or for one that stages by itself */

    int phase, from, to[2]; /* for a route that hands stripes on; a rank or -1 */

    /* For one that sends no messages: a rank that has yet to make that hop, or -1; and the last
     * step.
     */
    int (*slowest_rank)(const hs_pipeline *, const hs_slot *, int phase);
    void (*conclude)(hs_pipeline *, hs_slot *);
} hs_collective_algorithm;

/* Stripes pass these in order. */
enum { HS_FETCH, HS_BEGIN, HS_RELAY, HS_DELIVER, HS_END, HS_STAGES };

/* Starts zeroed but for the first three. */
struct hs_pipeline {
    hs_transport *transport;
    hs_flow_control *flow_control;
    int first_channel;

    hs_collective job;
    hs_collective_algorithm algorithm;
    const hs_copy_engine *copy_engine; /* of the job's device, or NULL */
    bool staged;                       /* the network cannot use the vector itself */
    hearsay_status status;
    size_t chunks, passed[HS_STAGES];
    hs_slot slots[HS_WINDOW];

    hs_staging staging;
    hs_message *requests;
    void **pointers; /* for the callbacks */
    size_t peer_room;
};

/* It allocates only when the job needs more room than any before it. */
hearsay_status hs_pipeline_prepare(hs_pipeline *, const hs_collective *, hs_collective_algorithm);
void hs_pipeline_start(hs_pipeline *);
void hs_pipeline_close(hs_pipeline *);

/* Only the first `ready` stripes may set out. Returns whether there was work. */
bool hs_pipeline_advance(hs_pipeline *, size_t ready);

/* See hs_stream_post. */
void hs_pipeline_post(hs_pipeline *);

/* The rank that holds up its oldest stripe, or -1. */
int hs_pipeline_awaited_rank(const hs_pipeline *);

/* ---- For routes. Counts are in elements, and peers are indices in the circle ---- */

void hs_pipeline_send(hs_pipeline *, hs_slot *, int phase, int peer, char *buffer, size_t count);
void hs_pipeline_receive(hs_pipeline *, hs_slot *, int phase, int peer, char *buffer, size_t count);
char *hs_pipeline_receive_buffer(const hs_pipeline *, const hs_slot *, int index);

/* Between the pool and memory that is the device's or the host's. The slot's next stage waits. */
void hs_pipeline_copy(hs_pipeline *, hs_slot *, hs_buffer outside, char *in_pool, bool inward);

/* Where neighbour j's copy of the stripe is to end up. */
char *hs_pipeline_destination(const hs_pipeline *, const hs_slot *, int j);

/* The part of a stripe that a rank folds. */
typedef struct {
    size_t offset; /* in bytes */
    size_t count;
} hs_share;

hs_share hs_pipeline_share_of(const hs_pipeline *, const hs_slot *, int owner);

/* Inspects that piece, and copies it unless `copy` is NULL. If not, the track has failed. */
bool hs_pipeline_validate(hs_pipeline *, const hs_slot *, hs_share, void *copy);

/* Folds that piece with the others' parts, and returns whether the result may leave. */
bool hs_pipeline_reduce(hs_pipeline *, const hs_slot *, hs_share, hs_reduce_args);

/* The elements in a message, for a route that has so many inboxes on some rank. */
size_t hs_pipeline_message_elements(const hs_transport *, const hs_collective *,
                                    size_t receive_buffers);

hs_collective_algorithm hs_alltoallv(const hs_transport *, const hs_collective *);

/* An all-reduce or a broadcast, for all the ranks of a transport that has commons. */
hs_collective_algorithm hs_shared_memory_collective(const hs_transport *, const hs_collective *);

/* What another route through the commons is made of. All its ranks have the same count. Each
 * publishes when it begins a stripe, if only nothing, and copies and releases when it relays it. */
hs_collective_algorithm hs_shared_memory_base(const hs_transport *, const hs_collective *);
void hs_shared_memory_publish(hs_pipeline *, hs_slot *, const void *data, size_t count);
void hs_shared_memory_copy(hs_pipeline *, const hs_slot *, int from, void *to, size_t count);
void hs_shared_memory_release(hs_pipeline *, const hs_slot *);

/* The routes of a collective, which every rank chooses alike. Where there are two, each stripe
 * takes the second when it has ended the first. */
int hs_select_algorithms(const hs_transport *, const hs_collective *,
                         hs_collective_algorithm algorithms[2]);
