/* The route on which each rank sends each other what it has for that one. Stripe t is the t-th
 * piece of every parcel, so ranks with short parcels are through sooner. */
#include "base/memory.h"
#include "transport/collectives/pipeline.h"

static hs_buffer piece_of(const hs_pipeline *t, const hs_slot *s, hs_buffer whole)
{
    size_t count = whole.count > s->first ? hs_min(s->count, whole.count - s->first) : 0;
    return (hs_buffer){count && whole.data ? whole.data + s->first * t->job.width : NULL, count,
                       whole.on_device};
}

static bool is_staged(const hs_pipeline *t, hs_buffer message_elements, int rank)
{
    return message_elements.on_device || (t->transport->needs_regions && rank != t->job.group.own);
}

/* The pool has an inbox for each rank, and then an outbox for each. */
static char *source(const hs_pipeline *t, const hs_slot *s, int to)
{
    hs_buffer message_elements = piece_of(t, s, t->job.outgoing[to]);
    int outbox = t->job.group.size + (t->job.same_send_buffer ? 0 : to);
    return is_staged(t, message_elements, to) ? hs_pipeline_receive_buffer(t, s, outbox)
                                              : message_elements.data;
}

static char *destination(const hs_pipeline *t, const hs_slot *s, int from)
{
    hs_buffer message_elements = piece_of(t, s, t->job.incoming[from]);
    return is_staged(t, message_elements, from) || !message_elements.data
               ? hs_pipeline_receive_buffer(t, s, from)
               : message_elements.data;
}

static void stage(hs_pipeline *t, hs_slot *s)
{
    for (int to = 0; to < t->job.group.size; to++) {
        hs_buffer message_elements = piece_of(t, s, t->job.outgoing[to]);
        if (message_elements.count == 0 || !is_staged(t, message_elements, to))
            continue;
        hs_pipeline_copy(t, s, message_elements, source(t, s, to), true);
        if (t->job.same_send_buffer)
            return;
    }
}

static bool may_leave(hs_pipeline *t, const hs_slot *s)
{
    for (int to = 0; t->job.validate && to < t->job.group.size; to++) {
        size_t count = piece_of(t, s, t->job.outgoing[to]).count;
        if (count == 0)
            continue;
        t->status = t->job.validate(t->job.validate_context,
                                    (hs_outgoing){source(t, s, to), s->first, count});
        if (t->status < 0 || t->job.same_send_buffer)
            break;
    }
    return t->status == HEARSAY_OK;
}

static void post(hs_pipeline *t, hs_slot *s)
{
    int own = t->job.group.own, size = t->job.group.size;
    if (!may_leave(t, s))
        return;
    for (int i = 1; i < size; i++) {
        int from = (own + size - i) % size, to = (own + i) % size;
        size_t in = piece_of(t, s, t->job.incoming[from]).count;
        size_t out = piece_of(t, s, t->job.outgoing[to]).count;
        if (in > 0)
            hs_pipeline_receive(t, s, HS_FIRST_PHASE, from, destination(t, s, from), in);
        if (out > 0)
            hs_pipeline_send(t, s, HS_FIRST_PHASE, to, source(t, s, to), out);
    }
    /* A fold may overwrite what is being sent. A plain copy of the own part fills the wait. */
    s->awaited = t->job.reduce ? s->used : 0;
}

static void take_own(hs_pipeline *t, hs_slot *s)
{
    int own = t->job.group.own, n = 0;
    size_t count = piece_of(t, s, t->job.incoming[own]).count;
    if (count == 0)
        return;
    if (!t->job.reduce) {
        hs_pipeline_copy(t, s, (hs_buffer){source(t, s, own), count}, destination(t, s, own), true);
        return;
    }
    for (int from = 0; from < t->job.group.size; from++)
        if ((from == own ? t->job.outgoing : t->job.incoming)[from].count > 0)
            t->pointers[n++] = from == own ? source(t, s, own) : destination(t, s, from);
    t->job.reduce(
        t->job.reduce_context,
        (hs_reduce_args){destination(t, s, own), (const void *const *)t->pointers, n, count, n});
}

static void unstage(hs_pipeline *t, hs_slot *s)
{
    for (int from = 0; from < t->job.group.size; from++) {
        hs_buffer message_elements = piece_of(t, s, t->job.incoming[from]);
        if (message_elements.data && is_staged(t, message_elements, from))
            hs_pipeline_copy(t, s, message_elements, hs_pipeline_receive_buffer(t, s, from), false);
    }
}

/* ---- An all-gather through the commons ---- */

static void publish(hs_pipeline *t, hs_slot *s)
{
    int to = 0; /* any for which it has something */
    while (to < t->job.group.size - 1 && t->job.outgoing[to].count == 0)
        to++;
    if (!may_leave(t, s))
        return;
    hs_shared_memory_publish(t, s, source(t, s, to), piece_of(t, s, t->job.outgoing[to]).count);
    take_own(t, s); /* while it is in the cache */
}

static void copy_others(hs_pipeline *t, hs_slot *s)
{
    for (int from = 0; from < t->job.group.size; from++) {
        size_t count = piece_of(t, s, t->job.incoming[from]).count;
        if (from != t->job.group.own && count > 0)
            hs_shared_memory_copy(t, s, from, destination(t, s, from), count);
    }
    hs_shared_memory_release(t, s);
}

hs_collective_algorithm hs_alltoallv(const hs_transport *transport, const hs_collective *job)
{
    size_t size = (size_t)job->group.size,
           each = hs_pipeline_message_elements(transport, job, size);
    hs_collective_algorithm r = {post, take_own, .message_elements = each, .chunk = each,
                                 .peers = size};
    if (transport->shared_pages && !transport->needs_regions && !job->group.dense_ranks &&
        job->same_send_buffer && !job->reduce) {
        r = hs_shared_memory_base(transport, job);
        r.message_elements = r.chunk = hs_min(r.chunk, each);
        r.begin = publish;
        r.relay = copy_others;
    }
    bool stages = transport->needs_regions || (job->device && job->device->copy_engine);
    r.receive_buffers = stages ? 2 * size : job->reduce ? size : 0;
    r.receive_buffer_bytes = r.message_elements * job->width;
    r.fetch = stage;
    r.conclude = unstage;
    return r;
}
