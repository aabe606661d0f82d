/* The route on which each rank sends each other what it has for that one. Stripe t is the t-th
 * piece of every parcel, so ranks with short parcels are through sooner. */
#include "base/memory.h"
#include "transport/collectives/pipeline.h"

static hs_parcel piece_of(const hs_track *t, const hs_slot *s, hs_parcel whole)
{
    size_t count = whole.count > s->first ? hs_min(s->count, whole.count - s->first) : 0;
    return (hs_parcel){count && whole.data ? whole.data + s->first * t->job.width : NULL, count,
                       whole.on_device};
}

static bool is_staged(const hs_track *t, hs_parcel piece, int rank)
{
    return piece.on_device || (t->transport->needs_regions && rank != t->job.circle.own);
}

/* The pool has an inbox for each rank, and then an outbox for each. */
static char *source(const hs_track *t, const hs_slot *s, int to)
{
    hs_parcel piece = piece_of(t, s, t->job.outgoing[to]);
    int outbox = t->job.circle.size + (t->job.alike ? 0 : to);
    return is_staged(t, piece, to) ? hs_inbox(t, s, outbox) : piece.data;
}

static char *destination(const hs_track *t, const hs_slot *s, int from)
{
    hs_parcel piece = piece_of(t, s, t->job.incoming[from]);
    return is_staged(t, piece, from) || !piece.data ? hs_inbox(t, s, from) : piece.data;
}

static void stage(hs_track *t, hs_slot *s)
{
    for (int to = 0; to < t->job.circle.size; to++) {
        hs_parcel piece = piece_of(t, s, t->job.outgoing[to]);
        if (piece.count == 0 || !is_staged(t, piece, to))
            continue;
        hs_track_copy(t, s, piece, source(t, s, to), true);
        if (t->job.alike)
            return;
    }
}

static bool may_leave(hs_track *t, const hs_slot *s)
{
    for (int to = 0; t->job.inspect && to < t->job.circle.size; to++) {
        size_t count = piece_of(t, s, t->job.outgoing[to]).count;
        if (count == 0)
            continue;
        t->status =
            t->job.inspect(t->job.inspector, (hs_outgoing){source(t, s, to), s->first, count});
        if (t->status < 0 || t->job.alike)
            break;
    }
    return t->status == HEARSAY_OK;
}

static void post(hs_track *t, hs_slot *s)
{
    int own = t->job.circle.own, size = t->job.circle.size;
    if (!may_leave(t, s))
        return;
    for (int i = 1; i < size; i++) {
        int from = (own + size - i) % size, to = (own + i) % size;
        size_t in = piece_of(t, s, t->job.incoming[from]).count;
        size_t out = piece_of(t, s, t->job.outgoing[to]).count;
        if (in > 0)
            hs_track_receive(t, s, HS_FIRST_HOP, from, destination(t, s, from), in);
        if (out > 0)
            hs_track_send(t, s, HS_FIRST_HOP, to, source(t, s, to), out);
    }
    /* A fold may overwrite what is being sent. A plain copy of the own part fills the wait. */
    s->awaited = t->job.fold ? s->used : 0;
}

static void take_own(hs_track *t, hs_slot *s)
{
    int own = t->job.circle.own, n = 0;
    size_t count = piece_of(t, s, t->job.incoming[own]).count;
    if (count == 0)
        return;
    if (!t->job.fold) {
        hs_track_copy(t, s, (hs_parcel){source(t, s, own), count}, destination(t, s, own), true);
        return;
    }
    for (int from = 0; from < t->job.circle.size; from++)
        if ((from == own ? t->job.outgoing : t->job.incoming)[from].count > 0)
            t->pointers[n++] = from == own ? source(t, s, own) : destination(t, s, from);
    t->job.fold(t->job.folder,
                (hs_fold){destination(t, s, own), (const void *const *)t->pointers, n, count, n});
}

static void unstage(hs_track *t, hs_slot *s)
{
    for (int from = 0; from < t->job.circle.size; from++) {
        hs_parcel piece = piece_of(t, s, t->job.incoming[from]);
        if (piece.data && is_staged(t, piece, from))
            hs_track_copy(t, s, piece, hs_inbox(t, s, from), false);
    }
}

/* ---- An all-gather through the commons ---- */

static void publish(hs_track *t, hs_slot *s)
{
    int to = 0; /* any for which it has something */
    while (to < t->job.circle.size - 1 && t->job.outgoing[to].count == 0)
        to++;
    if (!may_leave(t, s))
        return;
    hs_publish(t, s, source(t, s, to), piece_of(t, s, t->job.outgoing[to]).count);
    take_own(t, s); /* while it is in the cache */
}

static void copy_others(hs_track *t, hs_slot *s)
{
    for (int from = 0; from < t->job.circle.size; from++) {
        size_t count = piece_of(t, s, t->job.incoming[from]).count;
        if (from != t->job.circle.own && count > 0)
            hs_copy_published(t, s, from, destination(t, s, from), count);
    }
    hs_release_published(t, s);
}

hs_route hs_route_of_parcels(const hs_transport *transport, const hs_collective *job)
{
    size_t size = (size_t)job->circle.size, each = hs_piece_for(transport, job, size);
    hs_route r = {post, take_own, .piece = each, .stripe = each, .peers = size};
    if (transport->shared_pages && !transport->needs_regions && !job->circle.places && job->alike &&
        !job->fold) {
        r = hs_route_of_publishing(transport, job);
        r.piece = r.stripe = hs_min(r.stripe, each);
        r.begin = publish;
        r.relay = copy_others;
    }
    bool stages = transport->needs_regions || (job->device && job->device->copy_engine);
    r.inboxes = stages ? 2 * size : job->fold ? size : 0;
    r.inbox_bytes = r.piece * job->width;
    r.fetch = stage;
    r.conclude = unstage;
    return r;
}
