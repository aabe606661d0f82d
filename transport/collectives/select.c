/* The ways in which stripes travel. Every all-reduce folds its parts in rank order. */
#include "base/memory.h"
#include "transport/collectives/pipeline.h"

#include <string.h>

/* A piece is one message. Pieces shrink as the peers grow many, so that a lane's inboxes stay
 * within POOL bytes, but never below what is worth a message. */
enum { POOL = 4 << 20, LARGEST_PIECE = 256 << 10, SMALLEST_PIECE = 4 << 10 };

static size_t weight_of(const hs_transport *transport, const hs_collective *job)
{
    return hs_max(job->width, (size_t)((double)job->width * transport->byte_scale));
}

size_t hs_piece_for(const hs_transport *transport, const hs_collective *job, size_t inboxes)
{
    size_t bytes = hs_max(SMALLEST_PIECE, POOL / HS_WINDOW / hs_max(1, inboxes)) / 64 * 64;
    bytes = hs_min(hs_min(bytes, LARGEST_PIECE), transport->max_message);
    return hs_max(1, hs_min(bytes / weight_of(transport, job), job->count));
}

/* ---- All-reduce among all ---- */

static void receive_parts(hs_track *t, hs_slot *s, size_t count)
{
    int rank = t->job.circle.own;
    for (int i = 0; count > 0 && i < t->job.circle.size - 1; i++)
        hs_track_receive(t, s, HS_FIRST_HOP, i + (i >= rank), hs_inbox(t, s, i), count);
    s->awaited = s->used;
}

static hs_fold parts_of(hs_track *t, hs_slot *s, char *own, size_t count)
{
    int rank = t->job.circle.own, n = 0;
    for (int from = 0; from < t->job.circle.size; from++) {
        int i = from - (from > rank);
        if (from == rank && !t->job.absent)
            t->pointers[n++] = own;
        else if (from != rank && s->requests[i].length > 0) /* an absent rank sends no bytes */
            t->pointers[n++] = s->requests[i].buffer;
    }
    return (hs_fold){own, (const void *const *)t->pointers, n, count, n};
}

/* Directly: everyone sends everyone all of it, and each folds. That is one hop, for a short vector.
 */
static void begin_direct(hs_track *t, hs_slot *s)
{
    int rank = t->job.circle.own, size = t->job.circle.size;
    receive_parts(t, s, s->count);
    for (int i = 1; i < size; i++)
        hs_track_send(t, s, HS_FIRST_HOP, (rank + i) % size, s->data, t->job.absent ? 0 : s->count);
    s->awaited = s->used; /* the result overwrites what is being sent */
}

static void fold_direct(hs_track *t, hs_slot *s)
{
    hs_fold fold = parts_of(t, s, s->data, s->count);
    if (fold.n > 0)
        t->job.fold(t->job.folder, fold);
}

/* By owners: each rank folds everyone's copy of one piece of the stripe, and hands the result back.
 * A rank sends 2(n − 1)/n of the vector, which is the least possible. */

/* Equal shares, except that a short stripe has few owners and so takes few messages. */
hs_piece hs_piece_of(const hs_track *t, const hs_slot *s, int owner)
{
    size_t least = hs_max(1, SMALLEST_PIECE / weight_of(t->transport, &t->job));
    size_t even = hs_divide_up(s->count, (size_t)t->job.circle.size);
    size_t share = hs_min(t->route.piece, hs_max(least, even));
    size_t first = hs_min((size_t)owner * share, s->count);
    return (hs_piece){first * t->job.width, hs_min(share, s->count - first)};
}

static void begin_owned(hs_track *t, hs_slot *s)
{
    int rank = t->job.circle.own, size = t->job.circle.size;
    receive_parts(t, s, hs_piece_of(t, s, rank).count);
    for (int i = 1; i < size; i++) {
        int owner = (rank + i) % size;
        hs_piece theirs = hs_piece_of(t, s, owner);
        if (theirs.count == 0 || !hs_may_leave(t, s, theirs, NULL))
            continue;
        hs_track_send(t, s, HS_FIRST_HOP, owner, s->data + theirs.offset,
                      t->job.absent ? 0 : theirs.count);
        /* The result cannot come before the owner has our copy, so they may share a buffer. */
        hs_track_receive(t, s, HS_SECOND_HOP, owner, s->data + theirs.offset, theirs.count);
    }
}

static void relay_owned(hs_track *t, hs_slot *s)
{
    int rank = t->job.circle.own, size = t->job.circle.size;
    hs_piece mine = hs_piece_of(t, s, rank);
    if (mine.count == 0 ||
        !hs_fold_own(t, s, mine, parts_of(t, s, s->data + mine.offset, mine.count)))
        return;
    for (int i = 1; i < size; i++)
        hs_track_send(t, s, HS_SECOND_HOP, (rank + i) % size, s->data + mine.offset, mine.count);
}

static hs_route among_all(const hs_transport *transport, const hs_collective *job)
{
    enum { DIRECT_BYTES = 16 << 10, DIRECT_RANKS = 8 };
    size_t size = (size_t)job->circle.size, each = hs_piece_for(transport, job, size - 1);
    bool direct =
        size <= DIRECT_RANKS && job->count * weight_of(transport, job) * (size - 1) <= DIRECT_BYTES;
    return (hs_route){direct ? begin_direct : begin_owned,
                      direct ? fold_direct : relay_owned,
                      .gives = !job->absent,
                      .takes = true,
                      .piece = each,
                      .stripe = direct ? each : hs_min(each * size, job->count),
                      .inboxes = size - 1,
                      .inbox_bytes = each * job->width,
                      .peers = size,
                      .inspects = !direct};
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
        if (t->route.to[i] >= 0 && t->route.to[i] < t->job.circle.size)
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
    hs_fold fold = {last ? s->data : sum, parts, n, s->count, last ? ranks : 0};
    if (!hs_fold_own(t, s, (hs_piece){0, s->count}, fold))
        return;
    memcpy(tally, &ranks, sizeof ranks);
    if (!last)
        hs_track_send(t, s, HS_FIRST_HOP, t->job.circle.own + 1, sum, s->count + 1);
}

/* A chain has a hop for each rank, so it pays only for a vector that can keep them all busy. */
static bool suits_a_chain(const hs_transport *transport, const hs_collective *job)
{
    enum { BYTES_FOR_EACH_RANK = 32 << 10 };
    enum { LEAST_RECEIVES = 80 }; /* its two routes would starve each other if they had to queue */
    bool pays = transport->grouped && !job->circle.places &&
                job->count * job->width >= (size_t)job->circle.size * BYTES_FOR_EACH_RANK;
    bool spares = job->sparing == HS_BY_CHAIN && job->circle.size >= HS_MANY_RANKS;
    return (pays || spares) && transport->max_receives >= LEAST_RECEIVES;
}

/* Its pieces are shorter, to fill it sooner and to leave room for a tally. */
static size_t link_for(const hs_transport *transport, const hs_collective *job)
{
    return hs_max(1, hs_piece_for(transport, job, 1) / 2);
}

static int along_a_chain(const hs_transport *transport, const hs_collective *job,
                         hs_route routes[2])
{
    int rank = job->circle.own;
    bool last = rank == job->circle.size - 1;
    size_t link = link_for(transport, job);
    routes[0] = (hs_route){begin_summing,
                           add_own_part,
                           .gives = !job->absent,
                           .takes = last,
                           .piece = link,
                           .stripe = link,
                           .inboxes = 1,
                           .inbox_bytes = (link + 1) * job->width,
                           .peers = 1,
                           .inspects = true,
                           .from = rank - 1};
    routes[1] = handing_on(link, HS_SECOND_HOP, last ? -1 : rank + 1, rank - 1, -1);
    return 2;
}

/* ---- All-reduce up the overlay's tree and down again, for one element that all ranks give ---- */

static void begin_gathering(hs_track *t, hs_slot *s)
{
    for (int i = 0, child = 2 * t->job.circle.own + 1; i < 2 && child < t->job.circle.size; i++)
        hs_track_receive(t, s, HS_FIRST_HOP, child++, hs_inbox(t, s, i), s->count);
    s->awaited = s->used;
}

static void fold_and_pass_up(hs_track *t, hs_slot *s)
{
    const void *parts[] = {s->data, hs_inbox(t, s, 0), hs_inbox(t, s, 1)};
    t->job.fold(t->job.folder, (hs_fold){s->data, parts, 1 + s->awaited, s->count});
    if (t->route.to[0] >= 0)
        hs_track_send(t, s, HS_FIRST_HOP, t->route.to[0], s->data, s->count);
}

static hs_route down_the_tree(int rank, size_t each, int hop)
{
    return handing_on(each, hop, rank ? (rank - 1) / 2 : -1, 2 * rank + 1, 2 * rank + 2);
}

static int by_tree(const hs_transport *transport, const hs_collective *job, hs_route routes[2])
{
    routes[1] = down_the_tree(job->circle.own, 1, HS_SECOND_HOP);
    routes[0] = (hs_route){
        begin_gathering, fold_and_pass_up,      .gives = true, .takes = job->circle.own == 0,
        .piece = 1,      .stripe = 1,           .inboxes = 2,  .inbox_bytes = job->width,
        .peers = 1,      .to = {routes[1].from}};
    return 2;
}

/* ---- Broadcast. The route is laid as if the root were the first rank, and then turned ---- */

static int turned(int rank, const hs_collective *job)
{
    return rank < 0 || rank >= job->circle.size ? -1 : (rank + job->root) % job->circle.size;
}

/* Data that flows one way has nothing to fill the wait for a credit, but a longer window. */
static size_t long_piece_for(const hs_transport *transport, const hs_collective *job)
{
    size_t piece = hs_piece_for(transport, job, 1);
    bool fits = 2 * piece * job->width <= transport->max_message;
    return fits ? hs_max(piece, hs_min(2 * piece, job->count)) : piece;
}

static hs_route from_the_root(const hs_transport *transport, const hs_collective *job)
{
    int rank = (job->circle.own + job->circle.size - job->root) % job->circle.size;
    hs_route r = suits_a_chain(transport, job)
                     ? handing_on(link_for(transport, job), HS_FIRST_HOP, rank - 1, rank + 1, -1)
                     : down_the_tree(rank, long_piece_for(transport, job), HS_FIRST_HOP);
    r.from = turned(r.from, job);
    r.to[0] = turned(r.to[0], job);
    r.to[1] = turned(r.to[1], job);
    return r;
}

/* ---- Exchange ---- */

static void begin_exchange(hs_track *t, hs_slot *s)
{
    for (int j = 0; j < t->job.degree; j++)
        hs_track_receive(t, s, HS_FIRST_HOP, t->job.senders[j],
                         t->staged ? hs_inbox(t, s, j) : hs_destination(t, s, j), s->count);
    for (int j = 0; j < t->job.receiver_count; j++)
        hs_track_send(t, s, HS_FIRST_HOP, t->job.receivers[j], s->data, s->count);
}

/* Both ends must cut alike, so the cut depends on the busiest rank and not on this one. */
static hs_route with_neighbours(const hs_transport *transport, const hs_collective *job)
{
    size_t each = hs_piece_for(transport, job, (size_t)job->greatest_degree);
    return (hs_route){begin_exchange,
                      .gives = true,
                      .piece = each,
                      .stripe = each,
                      .inboxes = (size_t)job->degree,
                      .inbox_bytes = each * job->width,
                      .peers = hs_max((size_t)job->degree, (size_t)job->receiver_count)};
}

int hs_choose_routes(const hs_transport *transport, const hs_collective *job, hs_route routes[2])
{
    bool has_commons = transport->shared_pages && !job->circle.places;
    if (job->pattern == HS_EXCHANGE)
        routes[0] = with_neighbours(transport, job);
    else if (job->pattern == HS_PARCELS)
        routes[0] = hs_route_of_parcels(transport, job);
    else if (job->pattern == HS_BROADCAST)
        routes[0] = (has_commons ? hs_route_in_common : from_the_root)(transport, job);
    else if (job->sparing == HS_BY_TREE && job->circle.size >= HS_MANY_RANKS)
        return by_tree(transport, job, routes);
    else if (has_commons)
        routes[0] = hs_route_in_common(transport, job);
    else if (suits_a_chain(transport, job) && job->folds_in_parts)
        return along_a_chain(transport, job, routes);
    else
        routes[0] = among_all(transport, job);
    return 1;
}
