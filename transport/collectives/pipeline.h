/* The chunk pipeline, which runs one collective algorithm for a stream (stream.c).
 *
 * The pipeline cuts the vector into chunks and passes them, in order, through five stages:
 * fetch a chunk, begin its first phase, relay it in a second, deliver the result, and end. Each
 * chunk in flight occupies a slot of the window (window.c). The pipeline does the validation and
 * the collective's callbacks; the algorithm (algorithms.h) says only which messages a chunk needs.
 * A vector that the network cannot use where it is comes from the stream's batches (batches.h),
 * which then make the callbacks.
 */
#pragma once

#include "base/memory.h"
#include "transport/collectives/collective.h"
#include "transport/collectives/registrations.h"
#include "transport/collectives/staging.h"

/* A chunk travels in at most two phases, each on a channel of its own. */
enum { HS_FIRST_PHASE, HS_SECOND_PHASE };

/* The most stages of the halving all-reduce, for HS_MAX_RANKS. A chunk takes two steps in each,
 * and may have a tally beside it. */
enum { HS_MAX_JOINS = 8, HS_MAX_STEPS = 2 * HS_MAX_JOINS, HS_TALLY_BYTES = 8 };

typedef struct hs_slot {
    struct hs_slot *next; /* in the queue of a stage */
    size_t first, count;
    uint64_t number;       /* the chunk's sequence number, if the algorithm needs it */
    char *data;            /* the chunk: in the vector itself, or in its batch */
    char *receive_buffers; /* one message for each peer */
    char *received;        /* NULL, or the first sender's copy of the chunk, in its batch */
    size_t received_stride;
    const hs_memory_region *pages;       /* which hold the receive buffers */
    const hs_memory_region *batch_pages; /* or NULL */
    hs_event *event;
    bool copying; /* a device copy is in flight until `event` completes */
    hs_message *requests;
    int used;
    int awaited; /* the chunk is relayed once the first `awaited` requests are complete */
    int steps_taken,
        awaited_by_step[HS_MAX_STEPS]; /* likewise, for each of the algorithm's steps */
} hs_slot;

typedef struct {
    hs_slot *first, *last;
} hs_slot_queue;

static inline void hs_slot_queue_push(hs_slot_queue *q, hs_slot *s)
{
    s->next = NULL;
    *(q->first ? &q->last->next : &q->first) = s;
    q->last = s;
}

/* A window grows by blocks, so that no request or buffer moves while it is in use. */
typedef struct hs_slot_block {
    hs_slot slots[HS_MIN_WINDOW];
    hs_staging staging;
    hs_message *requests;
    size_t request_capacity;
    struct hs_slot_block *next;
} hs_slot_block;

typedef struct {
    hs_slot_block first, *last; /* the collective uses these and those between; the rest are kept */
    size_t added_bytes;         /* for each slot of the blocks after the first */
    size_t chunks;              /* of the collective */
    size_t slots, most;         /* that it has, and that it may grow to */

    /* By `sending`: the chunks in flight that would fill the links of the latest such chunk. */
    struct {
        size_t chunks;
        const hs_slot *slot;
    } wanted[2];
    size_t wanted_by_peers; /* the most of which a tally has told, in this collective */
} hs_window;

typedef struct hs_pipeline hs_pipeline;
typedef void hs_chunk_step(hs_pipeline *, hs_slot *);

/* A collective algorithm: how the chunks travel, from this rank's point of view. */
typedef struct {
    hs_chunk_step *begin; /* posts the chunk's first messages */
    hs_chunk_step *relay; /* follows the awaited requests; may be NULL */

    bool reads, writes;     /* the chunk is read from the vector; is written to it */
    size_t chunk;           /* elements in a chunk */
    size_t message;         /* elements in a receive buffer, and at most in a share */
    size_t receive_buffers; /* in each slot */
    size_t peers;           /* the most ranks with which a chunk exchanges messages */
    bool validates;      /* the algorithm validates outgoing data in passes that it makes anyway */
    bool bypasses_cache; /* what arrives is too long to stay in the cache, and is not read again */

    hs_chunk_step *fetch; /* NULL, unless the algorithm stages its own data */

    int phase, from, to[2]; /* for an algorithm that forwards chunks: group ranks, or -1 */

    /* For an algorithm that sends no messages: a rank that has yet to finish that phase of the
     * chunk, or -1. */
    int (*slowest_rank)(const hs_pipeline *, const hs_slot *, int phase);

    hs_chunk_step *conclude; /* follows the second phase; may be NULL */

    /* For an algorithm whose chunks make several hops: it takes this many steps before `relay`. The
     * chunks take each step in order, but need not be at the same one. */
    hs_chunk_step *step;
    int steps;
    int contributors[HS_MAX_JOINS + 1]; /* see allreduce_halving.c */
} hs_collective_algorithm;

/* The stages, in the order in which a chunk passes them. */
enum { HS_FETCH, HS_BEGIN, HS_RELAY, HS_DELIVER, HS_END, HS_STAGES };

/* Starts zeroed, except for the first four fields. */
struct hs_pipeline {
    hs_transport *transport;
    hs_flow_control *flow_control;
    int first_channel;
    const hs_registrations *registrations; /* the stream's */

    hs_collective op; /* the collective in progress */
    hs_collective_algorithm algorithm;
    struct hs_batches *batches;        /* NULL if the network uses the vector itself */
    const hs_copy_engine *copy_engine; /* NULL, unless the algorithm stages a device's data */
    hearsay_status status;
    size_t chunks, passed[HS_STAGES]; /* chunks in all, and through each stage */
    hs_slot_queue waiting[HS_STAGES]; /* for each stage; the free slots wait for HS_FETCH */
    hs_window window;

    void **pointers; /* scratch for the arguments of `reduce` and `merge` */
    size_t pointer_capacity;
};

/* Allocates only when the collective needs more room than any before it. */
hearsay_status hs_pipeline_prepare(hs_pipeline *, const hs_collective *, hs_collective_algorithm,
                                   struct hs_batches *);
void hs_pipeline_start(hs_pipeline *);
void hs_pipeline_close(hs_pipeline *);

/* Only the first `ready` chunks may enter the pipeline. Returns whether there was work. */
bool hs_pipeline_advance(hs_pipeline *, size_t ready);

/* See hs_stream_post. */
void hs_pipeline_post(hs_pipeline *);

/* The dense rank for which the oldest chunk is waiting, or -1. */
int hs_pipeline_awaited_rank(const hs_pipeline *);

/* ---- window.c ---- */

/* Gives the prepared collective its first slots. */
hearsay_status hs_window_reset(hs_pipeline *);

/* The slots to which the window may grow. It reads `transport`, `op`, `algorithm` and `batches`. */
size_t hs_window_limit(const hs_pipeline *);

/* The chunks that the window would have in flight now. */
size_t hs_window_wanted(const hs_pipeline *);

/* Lets the window follow the link of a request that the chunk has just submitted. */
void hs_window_follow_link(hs_pipeline *, const hs_slot *, const hs_message *, int channel);

/* Whether another chunk may be fetched, into the first free slot. The window may grow for it. */
bool hs_window_has_room(hs_pipeline *);

void hs_window_close(hs_pipeline *);

/* ---- For the algorithms. Counts are in elements, and peers are group ranks ---- */

/* A send and its receive have the same count. */
void hs_pipeline_send(hs_pipeline *, hs_slot *, int phase, int peer, char *buffer, size_t count);
void hs_pipeline_receive(hs_pipeline *, hs_slot *, int phase, int peer, char *buffer, size_t count);
/* Sends a part of a reduction in the first phase. If the rank has none, the message is empty. */
void hs_pipeline_send_part(hs_pipeline *, hs_slot *, int peer, char *buffer, size_t count,
                           bool contributes);

char *hs_pipeline_receive_buffer(const hs_pipeline *, const hs_slot *, int index);

/* Copies between a staging buffer and a buffer in device or host memory: into the staging
 * buffer if `stage_in`, and otherwise out of it. The chunk's next stage waits for the copy. */
void hs_pipeline_copy(hs_pipeline *, hs_slot *, hs_buffer, char *staging, bool stage_in);

/* Where sender j's copy of the chunk is received, in a neighbour exchange. */
char *hs_pipeline_destination(const hs_pipeline *, const hs_slot *, int j);

/* The share of a chunk that one rank, its owner, reduces. */
typedef struct {
    size_t offset; /* in bytes */
    size_t count;
} hs_share;

/* A shorter message is not worth sending on its own. */
enum { HS_MIN_MESSAGE_BYTES = 4 << 10 };

/* The bytes that an element counts for when sizes are chosen: its width, except in a simulation. */
static inline size_t hs_pipeline_scaled_width(const hs_transport *transport,
                                              const hs_collective *op)
{
    return hs_max(op->width, (size_t)((double)op->width * transport->byte_scale));
}

/* Shares are equal, except that a short chunk has few owners and so takes few messages. */
static inline hs_share hs_pipeline_share_of(const hs_pipeline *p, const hs_slot *s, int owner)
{
    size_t least = hs_max(1, HS_MIN_MESSAGE_BYTES / hs_pipeline_scaled_width(p->transport, &p->op));
    size_t even = hs_divide_up(s->count, (size_t)p->op.group.size);
    size_t share = hs_min(p->algorithm.message, hs_max(least, even));
    size_t first = hs_min((size_t)owner * share, s->count);
    return (hs_share){first * p->op.width, hs_min(share, s->count - first)};
}

/* Validates this rank's data in the share, and copies it unless `copy` is NULL. False means that
 * the pipeline has failed. */
bool hs_pipeline_validate(hs_pipeline *, const hs_slot *, hs_share, void *copy);

/* Describes the reduction into `out` of `pointers`, which has a part or NULL for each rank of the
 * group, and carries it out in the transport's order of sums (sum_order.h). */
hs_reduce_args hs_pipeline_parts(hs_pipeline *, void *out, size_t count);
void hs_pipeline_combine(const hs_pipeline *, hs_reduce_args);

/* Reduces the share, and returns whether the result is valid and may be sent. */
bool hs_pipeline_reduce(hs_pipeline *, const hs_slot *, hs_share, hs_reduce_args);

/* The elements in a message, for an algorithm that needs so many receive buffers on some rank.
 * Messages shrink as the peers grow many, which bounds the staging buffers. */
size_t hs_pipeline_message_elements(const hs_transport *, const hs_collective *, size_t buffers);

/* Chooses the algorithms for a collective (select.c), and returns how many: one or two. Every rank
 * makes the same choice. Where there are two, each chunk enters the second when it has left the
 * first. */
int hs_select_algorithms(const hs_transport *, const hs_collective *, hs_collective_algorithm[2]);
