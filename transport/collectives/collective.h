/* Collectives and the streams that run them. Other folders include only this header to start an
 * all-reduce, a broadcast, a neighbour exchange or an all-to-all-v. select.c chooses the collective
 * algorithm, and each algorithm has a file named after it.
 *
 * A collective is a non-blocking state machine that moves a vector in place, one chunk at a time. A
 * stream runs one collective at a time on flow-control channels of its own, so streams do not wait
 * for each other. Every rank involved must start the same collectives on a stream, in the same
 * order. A window of chunks is in flight at once, and the size of a stream's staging buffers
 * is bounded whatever the length of the vector.
 *
 * A vector in device memory passes through the staging buffers in batches of chunks, so that one
 * batch is copied to the host while a second travels and a third is copied back to the device.
 */
#pragma once

#include "base/device.h"
#include "transport/flow_control.h"

typedef enum {
    HS_ALLREDUCE,
    HS_NEIGHBOUR_EXCHANGE, /* send the vector to neighbours, and receive theirs */
    HS_BROADCAST,          /* from the root */
    HS_ALLTOALLV,          /* each rank sends a separate buffer to each rank */
} hs_collective_type;

/* The ranks that take part in a collective, like an MPI communicator. A collective and its
 * algorithms name a rank by its group rank, which is its index in `dense_ranks`. */
typedef struct {
    const int *dense_ranks; /* in ascending order; NULL for all ranks */
    int size, own;          /* `own` is this rank's group rank */
} hs_group;

typedef struct {
    char *data;
    size_t count;
    bool on_device;
} hs_buffer;

/* One call of a reduction: n ≥ 1 parts of `count` elements, in rank order and in host memory. `out`
 * may be one of the parts. */
typedef struct {
    void *out;
    const void *const *parts;
    int n;
    size_t count;
    /* What a mean divides by: how many ranks the result covers, or 0 if it is a partial result that
     * will be a part in a later call. In tree order it may be scaled (sum_order.h). */
    double ranks;
    bool *is_finite; /* NULL, or set by a reduction that has seen no NaN or Inf in `out` */
} hs_reduce_args;

/* A range of this rank's own elements, in host memory, that is about to be sent. */
typedef struct {
    const void *data;
    size_t first, count;
    void *copy; /* NULL, or where `validate` must copy the elements as it reads them */
} hs_outgoing;

/* From HS_MANY_RANKS ranks up, an all-reduce with a hint needs no more memory or connections on a
 * rank than it does in a small group. HS_HINT_TREE suits a reduction that is exact or may round in
 * any order, and to which every rank contributes. HS_HINT_CHAIN keeps the transport's order of sums
 * (sum_order.h). */
enum { HS_MANY_RANKS = 16 };
typedef enum { HS_HINT_NONE, HS_HINT_TREE, HS_HINT_CHAIN } hs_allreduce_hint;

/* Makes a vector that does not exist as a whole, range by range. While a range is in flight, the
 * stream lends it a workspace on the collective's device, of `width` bytes for each element.
 *
 * The calls for a range are `locate`, `flatten` and the collective's `prepare`; and later `locate`
 * again, the collective's `merge` and `unflatten`. `locate` returns where the range's elements are,
 * in the workspace or elsewhere. The other two work on the range that was located last. */
typedef struct {
    void *(*locate)(void *context, size_t first, size_t count, void *workspace);
    void (*flatten)(void *context);
    void (*unflatten)(void *context);
    void *context;
    size_t width;
} hs_flattener;

/* Beyond so many ranks, the buffers of an all-reduce among all pairs grow with the group. */
enum { HS_RANKS_WITHIN_BUDGET = 256 };

/* Describes one collective. Ranges are in elements of `width` bytes. Every callback is optional,
 * except that an all-reduce needs `reduce`. */
typedef struct hs_collective {
    hs_collective_type type;
    void *data;
    size_t count, width;
    void *self;        /* passed to `prepare` and `merge` */
    hs_device *device; /* holds `data`, `into` and `received`; NULL for host memory */
    hs_group group;    /* zeroed for the stream's default group */
    int root;

    bool backwards;         /* the last chunk goes first */
    hs_flattener flattener; /* zeroed, or it takes the place of `data`; not in an all-to-all-v */

    /* Sets `*may` if the chunk that begins at `first`, and all that leave before it, may be sent.
     * It is polled until it does. */
    hearsay_status (*is_ready)(void *ready_context, size_t first, bool *may);
    void *ready_context;

    /* Called before the range is sent. A range is one chunk or several. */
    void (*prepare)(void *self, size_t first, size_t count);
    /* Called when the range is complete. In a neighbour exchange, `received` points to each
     * sender's copy of the range. */
    void (*merge)(void *self, size_t first, size_t count, void *const *received);

    /* Checks outgoing elements, which are never sent if it fails. Elements that only enter a local
     * reduction are checked after that reduction, unless the reduction sets `is_finite`. */
    hearsay_status (*validate)(void *validate_context, hs_outgoing);
    void *validate_context;

    /* The reduction. It must leave a single part unchanged, because a group of one rank skips the
     * call. */
    void (*reduce)(const void *reduce_context, hs_reduce_args);
    const void *reduce_context;
    bool reduces_incrementally; /* a partial result loses nothing in the elements' type */
    hs_allreduce_hint hint;
    bool no_contribution; /* this rank only takes the result; some rank must contribute */

    /* For a neighbour exchange: the `degree` ranks that send to this rank, and the `receiver_count`
     * ranks to which this rank sends. */
    const int *senders, *receivers;
    int degree, receiver_count;
    int greatest_degree; /* of any rank */
    void *const *into;   /* NULL, or for each sender a whole vector that keeps its copy */

    /* For an all-to-all-v: one outgoing and one incoming buffer for every rank, this rank included.
     * `count` is the length of the longest buffer. With `reduce`, everything that arrives is
     * reduced into this rank's own entry of `incoming`. */
    const hs_buffer *outgoing, *incoming;
    bool same_send_buffer; /* all outgoing buffers that are not empty have the same data */

    const struct hs_collective *then; /* NULL, or a collective to run straight after this one */

    bool is_unregistered; /* set by the stream: the transport cannot use the buffers in place */
} hs_collective;

typedef struct hs_stream hs_stream;

hearsay_status hs_stream_open(hs_stream **, hs_transport *, hs_flow_control *, int index);
/* If a collective is still running, stop the transport first. */
void hs_stream_close(hs_stream *);

/* Sets the group of every later collective that names none. The stream borrows `dense_ranks`. */
void hs_stream_set_group(hs_stream *, hs_group);

/* Allocates what the collective needs, so that it can later start without allocating. Only a
 * long link makes it take more as it runs. The stream must be idle. The collective's buffers may be
 * registered (registrations.h), and must stay mapped until hs_stream_deregister. */
hearsay_status hs_stream_reserve(hs_stream *, const hs_collective *);

/* Forgets the buffers of the reserved collectives. The stream must be idle. */
void hs_stream_deregister(hs_stream *);

hearsay_status hs_stream_start(hs_stream *, const hs_collective *);

/* Posts the first window of chunks at once, so that one control message carries all their credits.
 * It does nothing if the chunks have to be copied first. Call it only straight after
 * hs_stream_start, for a collective that has no callback but `reduce`. */
void hs_stream_post(hs_stream *);

/* Does the work that completed messages allow, and returns whether there was any. */
bool hs_stream_advance(hs_stream *);

bool hs_stream_is_running(const hs_stream *);

/* Whether the stream waits for a device copy or for `is_ready`. The transport signals neither, so
 * the caller must keep polling. */
bool hs_stream_waits_locally(const hs_stream *);

/* Whether nothing is in flight, and `is_ready` holds up the next chunk of a vector on the host.
 * Only the program can end such a wait. */
bool hs_stream_awaits_program(const hs_stream *);

/* The first failure of the device or of a callback, after which the collective never ends.
 * hs_stream_advance sets the error message. */
hearsay_status hs_stream_status(const hs_stream *);

/* The dense rank for which the collective is waiting, or -1. */
int hs_stream_awaited_rank(const hs_stream *);
