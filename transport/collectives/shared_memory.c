/* Collectives on one host, through memory that all ranks map, with no messages.
 *
 * A rank lays its stripe on its own desk. In an all-reduce the owner of each piece folds it
 * straight from everyone's desk onto its own, and all copy the results from there. In a broadcast
 * or an all-gather they copy the stripe itself.
 *
 * A desk has room for a window of stripes. A stripe's place is used again only when it has ended
 * here, so every rank has read it. A result's is used again only when all have laid out the later
 * stripe, so they have ended the earlier one.
 */
#include "base/memory.h"
#include "transport/collectives/pipeline.h"

#include <stdatomic.h>

enum { STRIPE_BYTES = 64 << 10 };

/* One rank's, for one lane. */
typedef struct {
    _Alignas(64) atomic_uint_least64_t passed[2]; /* stripes laid out, and read, since the start */
    bool absent[HS_WINDOW];
    _Alignas(64) char stripes[HS_WINDOW][STRIPE_BYTES], results[HS_WINDOW][STRIPE_BYTES];
} desk;

const size_t HS_SHARED_PAGES_BYTES = HS_LANES * sizeof(desk);

static desk *desk_of(const hs_track *t, int rank)
{
    return (desk *)t->transport->shared_pages + (size_t)rank * HS_LANES +
           t->first_channel / HS_LANE_CHANNELS;
}

static char *on_desk(const hs_track *t, const hs_slot *s, int rank, hs_piece piece)
{
    return desk_of(t, rank)->stripes[s->number % HS_WINDOW] + piece.offset;
}

static char *result_of(const hs_track *t, const hs_slot *s, int owner)
{
    return desk_of(t, owner)->results[s->number % HS_WINDOW];
}

static void announce(const hs_track *t, const hs_slot *s, int hop)
{
    atomic_store_explicit(&desk_of(t, t->transport->rank)->passed[hop], s->number + 1,
                          memory_order_release);
}

static int laggard(const hs_track *t, const hs_slot *s, int hop)
{
    for (int rank = 0; rank < t->transport->size; rank++)
        if (atomic_load_explicit(&desk_of(t, rank)->passed[hop], memory_order_acquire) <= s->number)
            return rank;
    return -1;
}

static size_t stripe_for(const hs_collective *job)
{
    return hs_max(1, hs_min(STRIPE_BYTES / job->width, job->count));
}

/* ---- All-reduce ---- */

static void lay_out(hs_track *t, hs_slot *s)
{
    int rank = t->transport->rank;
    s->number = desk_of(t, rank)->passed[HS_FIRST_HOP];
    desk_of(t, rank)->absent[s->number % HS_WINDOW] = t->job.absent;
    for (int owner = 0; owner < t->transport->size && !t->job.absent; owner++) {
        hs_piece theirs = hs_piece_of(t, s, owner);
        if (owner != rank && !hs_may_leave(t, s, theirs, on_desk(t, s, rank, theirs)))
            return;
    }
    announce(t, s, HS_FIRST_HOP);
}

static void fold(hs_track *t, hs_slot *s)
{
    int rank = t->transport->rank, size = t->transport->size, n = 0;
    hs_piece mine = hs_piece_of(t, s, rank);
    for (int from = 0; from < size; from++)
        if (!desk_of(t, from)->absent[s->number % HS_WINDOW])
            t->pointers[n++] = from == rank ? s->data + mine.offset : on_desk(t, s, from, mine);
    if (!hs_fold_own(
            t, s, mine,
            (hs_fold){s->data + mine.offset, (const void *const *)t->pointers, n, mine.count, n}))
        return;
    hs_copy_cached(result_of(t, s, rank), s->data + mine.offset, mine.count * t->job.width);
    announce(t, s, HS_SECOND_HOP);
    /* What the same would have taken in messages. */
    size_t bytes = (s->count + (size_t)(size - 2) * mine.count) * t->job.width;
    hs_flow_control_count_traffic(t->flow_control, bytes, bytes);
}

static void collect(hs_track *t, hs_slot *s)
{
    for (int owner = 0; owner < t->transport->size; owner++) {
        hs_piece theirs = hs_piece_of(t, s, owner);
        if (owner != t->transport->rank)
            hs_copy_cached(s->data + theirs.offset, result_of(t, s, owner),
                           theirs.count * t->job.width);
    }
}

/* ---- Copies of one rank's stripe for all ---- */

void hs_publish(hs_track *t, hs_slot *s, const void *data, size_t count)
{
    int rank = t->transport->rank;
    size_t bytes = count * t->job.width;
    s->number = desk_of(t, rank)->passed[HS_FIRST_HOP];
    if (count > 0)
        hs_copy_cached(on_desk(t, s, rank, (hs_piece){0}), data, bytes);
    announce(t, s, HS_FIRST_HOP);
    hs_flow_control_count_traffic(t->flow_control, bytes * (size_t)(t->transport->size - 1), 0);
}

void hs_copy_published(hs_track *t, const hs_slot *s, int from, void *to, size_t count)
{
    hs_copy_cached(to, on_desk(t, s, from, (hs_piece){0}), count * t->job.width);
    hs_flow_control_count_traffic(t->flow_control, 0, count * t->job.width);
}

void hs_release_published(hs_track *t, const hs_slot *s)
{
    announce(t, s, HS_SECOND_HOP);
}

hs_route hs_route_of_publishing(const hs_transport *transport, const hs_collective *job)
{
    return (hs_route){.piece = stripe_for(job),
                      .stripe = stripe_for(job),
                      .peers = (size_t)transport->size,
                      .laggard = laggard};
}

static void publish_roots(hs_track *t, hs_slot *s)
{
    hs_publish(t, s, s->data, t->route.gives ? s->count : 0);
}

static void copy_roots(hs_track *t, hs_slot *s)
{
    if (t->route.takes)
        hs_copy_published(t, s, t->job.root, s->data, s->count);
    hs_release_published(t, s);
}

hs_route hs_route_in_common(const hs_transport *transport, const hs_collective *job)
{
    hs_route r = hs_route_of_publishing(transport, job);
    bool is_broadcast = job->pattern == HS_BROADCAST, is_root = job->root == transport->rank;
    r.begin = is_broadcast ? publish_roots : lay_out;
    r.relay = is_broadcast ? copy_roots : fold;
    r.conclude = is_broadcast ? NULL : collect;
    r.gives = is_broadcast ? is_root : !job->absent;
    r.takes = !is_broadcast || !is_root;
    r.inspects = !is_broadcast;
    return r;
}
