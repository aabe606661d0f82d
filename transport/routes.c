/* The ways in which stripes travel. Every all-reduce folds its parts in rank order. */
#include "base/memory.h"
#include "transport/track.h"

#include <string.h>

/* A piece is one message. Pieces shrink as the peers grow many, so that a lane's inboxes stay
 * within POOL bytes, but never below what is worth a message. */
enum { POOL = 4 << 20, LARGEST_PIECE = 256 << 10, SMALLEST_PIECE = 4 << 10 };

static size_t piece_for(const hs_transport *transport, const hs_collective *job, size_t inboxes)
{
    size_t bytes = hs_max(SMALLEST_PIECE, POOL / HS_WINDOW / hs_max(1, inboxes)) / 64 * 64;
    bytes = hs_min(hs_min(bytes, LARGEST_PIECE), transport->max_message);
    return hs_max(1, hs_min(bytes / job->width, job->count));
}

/* ---- All-reduce among all ---- */

static void receive_parts(hs_track *t, hs_slot *s, size_t count)
{
    int rank = t->transport->rank;
    for (int i = 0; count > 0 && i < t->transport->size - 1; i++)
        hs_track_receive(t, s, HS_FIRST_HOP, i + (i >= rank), hs_inbox(t, s, i), count);
    s->awaited = s->used;
}

static void fold_parts(hs_track *t, hs_slot *s, char *own, size_t count)
{
    int rank = t->transport->rank, n = 0;
    for (int from = 0; from < t->transport->size; from++) {
        int i = from - (from > rank);
        if (from == rank && !t->job.absent)
            t->pointers[n++] = own;
        else if (from != rank && s->requests[i].length > 0) /* an absent rank sends no bytes */
            t->pointers[n++] = s->requests[i].buffer;
    }
    if (n > 0)
        t->job.fold(t->job.folder, (hs_fold){own, (const void *const *)t->pointers, n, count, n});
}

/* Directly: everyone sends everyone all of it, and each folds. That is one hop, for a short vector.
 */
static void begin_direct(hs_track *t, hs_slot *s)
{
    int rank = t->transport->rank, size = t->transport->size;
    receive_parts(t, s, s->count);
    for (int i = 1; i < size; i++)
        hs_track_send(t, s, HS_FIRST_HOP, (rank + i) % size, s->data, t->job.absent ? 0 : s->count);
    s->awaited = s->used; /* the result overwrites what is being sent */
}

static void fold_direct(hs_track *t, hs_slot *s)
{
    fold_parts(t, s, s->data, s->count);
}

/* By owners: each rank folds everyone's copy of one piece of the stripe, and hands the result back.
 * A rank sends 2(n − 1)/n of the vector, which is the least possible. */

/* Equal shares, except that a short stripe has few owners and so takes few messages. */
hs_piece hs_piece_of(const hs_track *t, const hs_slot *s, int owner)
{
    size_t least = hs_max(1, SMALLEST_PIECE / t->job.width);
    size_t even = hs_divide_up(s->count, (size_t)t->transport->size);
    size_t share = hs_min(t->route.piece, hs_max(least, even));
    size_t first = hs_min((size_t)owner * share, s->count);
    return (hs_piece){first * t->job.width, hs_min(share, s->count - first)};
}

static void begin_owned(hs_track *t, hs_slot *s)
{
    int rank = t->transport->rank, size = t->transport->size;
    receive_parts(t, s, hs_piece_of(t, s, rank).count);
    for (int i = 1; i < size; i++) {
        int owner = (rank + i) % size;
        hs_piece theirs = hs_piece_of(t, s, owner);
        if (theirs.count == 0)
            continue;
        hs_track_send(t, s, HS_FIRST_HOP, owner, s->data + theirs.offset,
                      t->job.absent ? 0 : theirs.count);
        /* The result cannot come before the owner has our copy, so they may share a buffer. */
        hs_track_receive(t, s, HS_SECOND_HOP, owner, s->data + theirs.offset, theirs.count);
    }
}

static void relay_owned(hs_track *t, hs_slot *s)
{
    int rank = t->transport->rank, size = t->transport->size;
    hs_piece mine = hs_piece_of(t, s, rank);
    if (mine.count == 0)
        return;
    fold_parts(t, s, s->data + mine.offset, mine.count);
    for (int i = 1; i < size; i++)
        hs_track_send(t, s, HS_SECOND_HOP, (rank + i) % size, s->data + mine.offset, mine.count);
}

static hs_route among_all(const hs_transport *transport, const hs_collective *job)
{
    enum { DIRECT_BYTES = 16 << 10, DIRECT_RANKS = 8 };
    size_t size = (size_t)transport->size, each = piece_for(transport, job, size - 1);
    bool direct = size <= DIRECT_RANKS && job->count * job->width * (size - 1) <= DIRECT_BYTES;
    return (hs_route){direct ? begin_direct : begin_owned,
                      direct ? fold_direct : relay_owned,
                      .gives = !job->absent,
                      .takes = true,
                      .piece = each,
                      .stripe = direct ? each : hs_min(each * size, job->count),
                      .inboxes = size - 1,
                      .inbox_bytes = each * job->width,
                      .peers = size};
}

/* ---- Handing on: a broadcast, down a tree or along a chain ---- */

static void begin_handing_on(hs_track *t, hs_slot *s)
{
    if (t->route.from >= 0)
        hs_track_receive(t, s, t->route.hop, t->route.from, s->data, s->count);
    s->awaited = s->used;
}

static void hand_on(hs_track *t, hs_slot *s)
{
    for (int i = 0; i < 2; i++)
        if (t->route.to[i] >= 0 && t->route.to[i] < t->transport->size)
            hs_track_send(t, s, t->route.hop, t->route.to[i], s->data, s->count);
}

static hs_route handing_on(size_t each, int hop, int from, int to, int also_to)
{
    return (hs_route){begin_handing_on, hand_on,    from < 0,     from >= 0,          each, each,
                      .peers = 1,       .hop = hop, .from = from, .to = {to, also_to}};
}

/* ---- All-reduce along a chain ----
 * The running sum goes from rank 0 to the last, and the result comes back. Where a host's ranks are
 * consecutive, each of the two crosses its link once, however many they are.
 */

/* An element after the running sum holds the number of ranks in it, since some may be absent. */
static void begin_summing(hs_track *t, hs_slot *s)
{
    if (t->route.from >= 0)
        hs_track_receive(t, s, HS_FIRST_HOP, t->route.from, hs_inbox(t, s, 0), s->count + 1);
    s->awaited = s->used;
}

static void add_own_part(hs_track *t, hs_slot *s)
{
    char *sum = hs_inbox(t, s, 0), *tally = sum + s->count * t->job.width;
    bool last = t->route.takes;
    int32_t ranks = 0, n = 0;
    if (t->route.from >= 0)
        memcpy(&ranks, tally, sizeof ranks);
    const void *parts[2];
    if (ranks > 0)
        parts[n++] = sum;
    if (!t->job.absent)
        parts[n++] = s->data;
    ranks += !t->job.absent;
    if (n > 0)
        t->job.fold(t->job.folder,
                    (hs_fold){last ? s->data : sum, parts, n, s->count, last ? ranks : 0});
    memcpy(tally, &ranks, sizeof ranks);
    if (!last)
        hs_track_send(t, s, HS_FIRST_HOP, t->transport->rank + 1, sum, s->count + 1);
}

/* A chain has a hop for each rank, so it pays only for a vector that can keep them all busy. Its
 * two routes would starve each other of receives if they had to queue for room. */
static bool suits_a_chain(const hs_transport *transport, const hs_collective *job)
{
    enum { BYTES_FOR_EACH_RANK = 32 << 10, LEAST_RECEIVES = 64 };
    return transport->grouped && transport->max_receives >= LEAST_RECEIVES &&
           job->count * job->width >= (size_t)transport->size * BYTES_FOR_EACH_RANK;
}

/* ---- Exchange ---- */

static void begin_exchange(hs_track *t, hs_slot *s)
{
    for (int j = 0; j < t->job.degree; j++)
        hs_track_receive(t, s, HS_FIRST_HOP, t->job.neighbours[j],
                         t->staged ? hs_inbox(t, s, j) : hs_destination(t, s, j), s->count);
    for (int j = 0; j < t->job.degree; j++)
        hs_track_send(t, s, HS_FIRST_HOP, t->job.neighbours[j], s->data, s->count);
}

int hs_choose_routes(const hs_transport *transport, const hs_collective *job, hs_route routes[2])
{
    int rank = transport->rank;
    bool last = rank == transport->size - 1, chained = suits_a_chain(transport, job);
    /* Both ends must cut alike, so the cut depends on the busiest rank and not on this one. */
    size_t each = piece_for(transport, job, (size_t)job->greatest_degree);
    size_t link =
        hs_max(1, each / 2); /* shorter, to fill a chain sooner and leave room for a tally */
    if (job->pattern == HS_EXCHANGE) {
        routes[0] = (hs_route){begin_exchange,
                               NULL,
                               true,
                               false,
                               each,
                               each,
                               (size_t)job->degree,
                               each * job->width,
                               (size_t)job->degree};
    } else if (job->pattern == HS_BROADCAST) {
        routes[0] = chained ? handing_on(link, HS_FIRST_HOP, rank - 1, rank + 1, -1)
                            : handing_on(each, HS_FIRST_HOP, rank ? (rank - 1) / 2 : -1,
                                         2 * rank + 1, 2 * rank + 2);
    } else if (transport->commons) {
        routes[0] = hs_route_in_common(transport, job);
    } else if (chained && job->folds_in_parts) {
        routes[0] = (hs_route){begin_summing,
                               add_own_part,
                               !job->absent,
                               last,
                               link,
                               link,
                               1,
                               (link + 1) * job->width,
                               1,
                               .from = rank - 1};
        routes[1] = handing_on(link, HS_SECOND_HOP, last ? -1 : rank + 1, rank - 1, -1);
        return 2;
    } else {
        routes[0] = among_all(transport, job);
    }
    return 1;
}
