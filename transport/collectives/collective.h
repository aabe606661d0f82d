/* Collectives: non-blocking state machines that move a vector in place, a stripe at a time.
 *
 * A lane runs one collective at a time on channels of its own, so lanes do not wait for each
 * other. Every rank involved starts the same collectives on a lane, in the same order. A few
 * stripes are in flight at once, and the lane's buffers depend on them, not on the vector.
 *
 * A vector in a device's own memory passes through those buffers, so that one stripe is copied
 * down while another travels and a third is copied up.
 */
#pragma once

#include "base/device.h"
#include "transport/flow_control.h"

typedef enum {
    HS_ALLREDUCE,
    HS_NEIGHBOUR_EXCHANGE, /* send copies to neighbours, and receive theirs */
    HS_BROADCAST,          /* from the root */
    HS_ALLTOALLV,          /* each rank sends each other what it has for that one */
} hs_collective_type;

/* The ranks that take part. A collective and its routes know them by their index in it. */
typedef struct {
    const int *dense_ranks; /* rising; NULL for all */
    int size, own;
} hs_group;

typedef struct {
    char *data;
    size_t count;
    bool on_device;
} hs_buffer;

/* n ≥ 1 parts in rank order, in the host's memory. `out` may be one of them. */
typedef struct {
    void *out;
    const void *const *parts;
    int n;
    size_t count;
    int ranks; /* that the result stands for; or 0 if more are to come, with `out` as their first
                  part */
    bool *is_finite; /* NULL, or for a fold to set if it has seen that `out` is */
} hs_reduce_args;

/* Elements of this rank's own, in the host's memory, that are about to leave it. */
typedef struct {
    const void *data;
    size_t first, count;
    void *copy; /* NULL, or where the inspection is to copy them on the way */
} hs_outgoing;

/* From this many ranks up, an all-reduce that is `sparing` needs no more memory or connections on a
 * rank than it does on a few. If its fold is exact or may round as it likes, it goes up and down a
 * tree. If it must keep rank order, it goes along a chain. */
enum { HS_MANY_RANKS = 16 };
typedef enum { HS_HINT_NONE, HS_HINT_TREE, HS_HINT_CHAIN } hs_allreduce_hint;

/* Ranges are in elements. Any callback but `fold` may be NULL. */
typedef struct hs_collective {
    hs_collective_type type;
    void *data;
    size_t count, width;
    void *self;
    hs_device *device; /* that holds `data`, `into` and `received`; or NULL for the host */
    hs_group group;    /* zeroed for the lane's own */
    int root;

    bool backwards; /* the last stripe goes first */

    /* Whether the stripe that begins at `first` may set out. It is asked until it agrees. */
    hearsay_status (*is_ready)(void *ready_context, size_t first, bool *may);
    void *ready_context;

    /* Before the range leaves. */
    void (*prepare)(void *self, size_t first, size_t count);
    /* When it is complete. In an exchange, `received` has each sender's copy. */
    void (*merge)(void *self, size_t first, size_t count, void *const *received);

    /* On an error they never do leave. What goes only into a fold is inspected after it, unless the
     * fold vouches for its result. */
    hearsay_status (*validate)(void *validate_context, hs_outgoing);
    void *validate_context;

    /* An all-reduce's. A lone part must come out as it is, so a job of one does not call this. */
    void (*reduce)(const void *reduce_context, hs_reduce_args);
    const void *reduce_context;
    bool reduces_incrementally; /* else `ranks` is always n */
    hs_allreduce_hint hint;
    bool no_contribution; /* this rank takes the result and adds no part; some rank must add one */

    /* An exchange's neighbours: `degree` that send to this rank, and those to which it sends. */
    const int *senders, *receivers;
    int degree, receiver_count;
    int greatest_degree; /* of any rank */
    void *const *into;   /* NULL, or a whole vector for each sender's copy to stay in */

    /* Parcels: one of each for every rank, this one included. `count` is that of the longest. With
     * a fold, what comes in is folded into this rank's own `incoming`. */
    const hs_buffer *outgoing, *incoming;
    bool same_send_buffer; /* all that go out have the same data, or are empty */

    const struct hs_collective *then; /* NULL, or one that follows at once, as part of this */
} hs_collective;

typedef struct hs_stream hs_stream;

hearsay_status hs_stream_open(hs_stream **, hs_transport *, hs_flow_control *, int index);
/* If a collective is running, stop the transport first. */
void hs_stream_close(hs_stream *);

/* From now on a collective that names no circle has this one. The places are borrowed. */
void hs_stream_set_group(hs_stream *, hs_group);

/* Makes room on an idle lane for a collective, which can then start without allocating. */
hearsay_status hs_stream_reserve(hs_stream *, const hs_collective *);

hearsay_status hs_stream_start(hs_stream *, const hs_collective *);

/* May follow the start of a collective that has no callbacks but its fold. Posts
 * its first window, unless that takes copying, so that one note carries all its credits. */
void hs_stream_post(hs_stream *);

/* Does the work that finished requests allow, and returns whether there was any. */
bool hs_stream_advance(hs_stream *);

bool hs_stream_is_running(const hs_stream *);

/* Whether it waits for a device's copy or for `admit`, of which the transport will give no sign. */
bool hs_stream_waits_locally(const hs_stream *);

/* If the device or an inspection has failed, the collective never ends. The error is set by
 * hs_stream_advance. */
hearsay_status hs_stream_status(const hs_stream *);

/* The rank that holds the collective up, or -1. */
int hs_stream_awaited_rank(const hs_stream *);
