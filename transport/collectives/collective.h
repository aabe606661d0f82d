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
    HS_EXCHANGE,  /* send copies to neighbours, and receive theirs */
    HS_BROADCAST, /* from the root */
    HS_PARCELS,   /* each rank sends each other what it has for that one */
} hs_pattern;

/* The ranks that take part. A collective and its routes know them by their index in it. */
typedef struct {
    const int *places; /* rising; NULL for all */
    int size, own;
} hs_circle;

typedef struct {
    char *data;
    size_t count;
    bool on_device;
} hs_parcel;

/* n ≥ 1 parts in rank order, in the host's memory. `out` may be one of them. */
typedef struct {
    void *out;
    const void *const *parts;
    int n;
    size_t count;
    int ranks; /* that the result stands for; or 0 if more are to come, with `out` as their first
                  part */
    bool *is_finite; /* NULL, or for a fold to set if it has seen that `out` is */
} hs_fold;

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
typedef enum { HS_LAVISH, HS_BY_TREE, HS_BY_CHAIN } hs_sparing;

/* Ranges are in elements. Any callback but `fold` may be NULL. */
typedef struct hs_collective {
    hs_pattern pattern;
    void *data;
    size_t count, width;
    void *self;
    hs_device *device; /* that holds `data`, `into` and `received`; or NULL for the host */
    hs_circle circle;  /* zeroed for the lane's own */
    int root;

    bool backwards; /* the last stripe goes first */

    /* Whether the stripe that begins at `first` may set out. It is asked until it agrees. */
    hearsay_status (*admit)(void *admitter, size_t first, bool *may);
    void *admitter;

    /* Before the range leaves. */
    void (*prepare)(void *self, size_t first, size_t count);
    /* When it is complete. In an exchange, `received` has each sender's copy. */
    void (*merge)(void *self, size_t first, size_t count, void *const *received);

    /* On an error they never do leave. What goes only into a fold is inspected after it, unless the
     * fold vouches for its result. */
    hearsay_status (*inspect)(void *inspector, hs_outgoing);
    void *inspector;

    /* An all-reduce's. A lone part must come out as it is, so a job of one does not call this. */
    void (*fold)(const void *folder, hs_fold);
    const void *folder;
    bool folds_in_parts; /* else `ranks` is always n */
    hs_sparing sparing;
    bool absent; /* this rank takes the result and adds no part; some rank must add one */

    /* An exchange's neighbours: `degree` that send to this rank, and those to which it sends. */
    const int *senders, *receivers;
    int degree, receiver_count;
    int greatest_degree; /* of any rank */
    void *const *into;   /* NULL, or a whole vector for each sender's copy to stay in */

    /* Parcels: one of each for every rank, this one included. `count` is that of the longest. With
     * a fold, what comes in is folded into this rank's own `incoming`. */
    const hs_parcel *outgoing, *incoming;
    bool alike; /* all that go out have the same data, or are empty */

    const struct hs_collective *then; /* NULL, or one that follows at once, as part of this */
} hs_collective;

typedef struct hs_lane hs_lane;

hearsay_status hs_lane_open(hs_lane **, hs_transport *, hs_flow_control *, int index);
/* If a collective is running, stop the transport first. */
void hs_lane_close(hs_lane *);

/* From now on a collective that names no circle has this one. The places are borrowed. */
void hs_lane_confine(hs_lane *, hs_circle);

/* Makes room on an idle lane for a collective, which can then start without allocating. */
hearsay_status hs_lane_reserve(hs_lane *, const hs_collective *);

hearsay_status hs_lane_start(hs_lane *, const hs_collective *);

/* May follow the start of a collective that has no callbacks but its fold. Posts
 * its first window, unless that takes copying, so that one note carries all its credits. */
void hs_lane_post(hs_lane *);

/* Does the work that finished requests allow, and returns whether there was any. */
bool hs_lane_advance(hs_lane *);

bool hs_lane_is_running(const hs_lane *);

/* Whether it waits for a device's copy or for `admit`, of which the transport will give no sign. */
bool hs_lane_is_held_up(const hs_lane *);

/* If the device or an inspection has failed, the collective never ends. The error is set by
 * hs_lane_advance. */
hearsay_status hs_lane_status(const hs_lane *);

/* The rank that holds the collective up, or -1. */
int hs_lane_awaited(const hs_lane *);
