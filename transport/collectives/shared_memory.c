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
    bool no_contribution[HS_WINDOW];
    _Alignas(64) char chunks[HS_WINDOW][STRIPE_BYTES], results[HS_WINDOW][STRIPE_BYTES];
} desk;

const size_t HS_SHARED_PAGES_BYTES = HS_STREAM_COUNT * sizeof(desk);

static desk *desk_of(const hs_pipeline *t, int rank)
{
    return (desk *)t->transport->shared_pages + (size_t)rank * HS_STREAM_COUNT +
           t->first_channel / HS_STREAM_CHANNELS;
}

static char *on_desk(const hs_pipeline *t, const hs_slot *s, int rank, hs_share message_elements)
{
    return desk_of(t, rank)->chunks[s->number % HS_WINDOW] + message_elements.offset;
}

static char *result_of(const hs_pipeline *t, const hs_slot *s, int owner)
{
    return desk_of(t, owner)->results[s->number % HS_WINDOW];
}

static void announce(const hs_pipeline *t, const hs_slot *s, int phase)
{
    atomic_store_explicit(&desk_of(t, t->transport->rank)->passed[phase], s->number + 1,
                          memory_order_release);
}

static int slowest_rank(const hs_pipeline *t, const hs_slot *s, int phase)
{
    for (int rank = 0; rank < t->transport->size; rank++)
        if (atomic_load_explicit(&desk_of(t, rank)->passed[phase], memory_order_acquire) <=
            s->number)
            return rank;
    return -1;
}

static size_t stripe_for(const hs_collective *job)
{
    return hs_max(1, hs_min(STRIPE_BYTES / job->width, job->count));
}

/* ---- All-reduce ---- */

static void lay_out(hs_pipeline *t, hs_slot *s)
{
    int rank = t->transport->rank;
    s->number = desk_of(t, rank)->passed[HS_FIRST_PHASE];
    desk_of(t, rank)->no_contribution[s->number % HS_WINDOW] = t->job.no_contribution;
    for (int owner = 0; owner < t->transport->size && !t->job.no_contribution; owner++) {
        hs_share theirs = hs_pipeline_share_of(t, s, owner);
        if (owner != rank && !hs_pipeline_validate(t, s, theirs, on_desk(t, s, rank, theirs)))
            return;
    }
    announce(t, s, HS_FIRST_PHASE);
}

static void reduce(hs_pipeline *t, hs_slot *s)
{
    int rank = t->transport->rank, size = t->transport->size, n = 0;
    hs_share mine = hs_pipeline_share_of(t, s, rank);
    for (int from = 0; from < size; from++)
        if (!desk_of(t, from)->no_contribution[s->number % HS_WINDOW])
            t->pointers[n++] = from == rank ? s->data + mine.offset : on_desk(t, s, from, mine);
    if (!hs_pipeline_reduce(t, s, mine,
                            (hs_reduce_args){s->data + mine.offset,
                                             (const void *const *)t->pointers, n, mine.count, n}))
        return;
    hs_copy_cached(result_of(t, s, rank), s->data + mine.offset, mine.count * t->job.width);
    announce(t, s, HS_SECOND_PHASE);
    /* What the same would have taken in messages. */
    size_t bytes = (s->count + (size_t)(size - 2) * mine.count) * t->job.width;
    hs_flow_control_count_traffic(t->flow_control, bytes, bytes);
}

static void collect(hs_pipeline *t, hs_slot *s)
{
    for (int owner = 0; owner < t->transport->size; owner++) {
        hs_share theirs = hs_pipeline_share_of(t, s, owner);
        if (owner != t->transport->rank)
            hs_copy_cached(s->data + theirs.offset, result_of(t, s, owner),
                           theirs.count * t->job.width);
    }
}

/* ---- Copies of one rank's stripe for all ---- */

void hs_shared_memory_publish(hs_pipeline *t, hs_slot *s, const void *data, size_t count)
{
    int rank = t->transport->rank;
    size_t bytes = count * t->job.width;
    s->number = desk_of(t, rank)->passed[HS_FIRST_PHASE];
    if (count > 0)
        hs_copy_cached(on_desk(t, s, rank, (hs_share){0}), data, bytes);
    announce(t, s, HS_FIRST_PHASE);
    hs_flow_control_count_traffic(t->flow_control, bytes * (size_t)(t->transport->size - 1), 0);
}

void hs_shared_memory_copy(hs_pipeline *t, const hs_slot *s, int from, void *to, size_t count)
{
    hs_copy_cached(to, on_desk(t, s, from, (hs_share){0}), count * t->job.width);
    hs_flow_control_count_traffic(t->flow_control, 0, count * t->job.width);
}

void hs_shared_memory_release(hs_pipeline *t, const hs_slot *s)
{
    announce(t, s, HS_SECOND_PHASE);
}

hs_collective_algorithm hs_shared_memory_base(const hs_transport *transport,
                                              const hs_collective *job)
{
    return (hs_collective_algorithm){.message_elements = stripe_for(job),
                                     .chunk = stripe_for(job),
                                     .peers = (size_t)transport->size,
                                     .slowest_rank = slowest_rank};
}

static void publish_roots(hs_pipeline *t, hs_slot *s)
{
    hs_shared_memory_publish(t, s, s->data, t->algorithm.reads ? s->count : 0);
}

static void copy_roots(hs_pipeline *t, hs_slot *s)
{
    if (t->algorithm.writes)
        hs_shared_memory_copy(t, s, t->job.root, s->data, s->count);
    hs_shared_memory_release(t, s);
}

hs_collective_algorithm hs_shared_memory_collective(const hs_transport *transport,
                                                    const hs_collective *job)
{
    hs_collective_algorithm r = hs_shared_memory_base(transport, job);
    bool is_broadcast = job->type == HS_BROADCAST, is_root = job->root == transport->rank;
    r.begin = is_broadcast ? publish_roots : lay_out;
    r.relay = is_broadcast ? copy_roots : reduce;
    r.conclude = is_broadcast ? NULL : collect;
    r.reads = is_broadcast ? is_root : !job->no_contribution;
    r.writes = !is_broadcast || !is_root;
    r.validates = !is_broadcast;
    return r;
}
