/* The all-to-all-v: each rank sends a separate buffer, of any length, to each rank. Gather,
 * all-gather, scatter, reduce-scatter and point-to-point sends are built on it. Chunk i is the i-th
 * message of every buffer, so ranks with short buffers finish sooner.
 *
 * It is the only algorithm for HS_ALLTOALLV. An all-gather among ranks that share pages goes
 * through those pages (shared_memory.h), and everything else in messages.
 */
#include "transport/collectives/algorithms.h"
#include "transport/collectives/shared_memory.h"

/* About a core's share of the last cache. */
enum { CACHE_BYTES = 8 << 20 };

static hs_buffer chunk_of(const hs_pipeline *p, const hs_slot *s, hs_buffer whole)
{
    size_t count = whole.count > s->first ? hs_min(s->count, whole.count - s->first) : 0;
    return (hs_buffer){count && whole.data ? whole.data + s->first * p->op.width : NULL, count,
                       whole.on_device};
}

static bool is_staged(const hs_pipeline *p, hs_buffer part, int rank)
{
    return part.on_device || (p->op.is_unregistered && rank != p->op.group.own);
}

/* The slot's staging buffers are a receive buffer for each rank, and then a send buffer for
 * each. */
static char *source(const hs_pipeline *p, const hs_slot *s, int to)
{
    hs_buffer part = chunk_of(p, s, p->op.outgoing[to]);
    int send_buffer = p->op.group.size + (p->op.same_send_buffer ? 0 : to);
    return is_staged(p, part, to) ? hs_pipeline_receive_buffer(p, s, send_buffer) : part.data;
}

static char *destination(const hs_pipeline *p, const hs_slot *s, int from)
{
    hs_buffer part = chunk_of(p, s, p->op.incoming[from]);
    return is_staged(p, part, from) || !part.data ? hs_pipeline_receive_buffer(p, s, from)
                                                  : part.data;
}

static void stage(hs_pipeline *p, hs_slot *s)
{
    for (int to = 0; to < p->op.group.size; to++) {
        hs_buffer part = chunk_of(p, s, p->op.outgoing[to]);
        if (part.count == 0 || !is_staged(p, part, to))
            continue;
        hs_pipeline_copy(p, s, part, source(p, s, to), true);
        if (p->op.same_send_buffer)
            return;
    }
}

static bool validate_outgoing(hs_pipeline *p, const hs_slot *s)
{
    for (int to = 0; p->op.validate && to < p->op.group.size; to++) {
        size_t count = chunk_of(p, s, p->op.outgoing[to]).count;
        if (count == 0)
            continue;
        p->status = p->op.validate(p->op.validate_context,
                                   (hs_outgoing){source(p, s, to), s->first, count});
        if (p->status < 0 || p->op.same_send_buffer)
            break;
    }
    return p->status == HEARSAY_OK;
}

static void post(hs_pipeline *p, hs_slot *s)
{
    int own = p->op.group.own, size = p->op.group.size;
    if (!validate_outgoing(p, s))
        return;
    for (int i = 1; i < size; i++) {
        int from = (own + size - i) % size, to = (own + i) % size;
        size_t in = chunk_of(p, s, p->op.incoming[from]).count;
        size_t out = chunk_of(p, s, p->op.outgoing[to]).count;
        if (in > 0)
            hs_pipeline_receive(p, s, HS_FIRST_PHASE, from, destination(p, s, from), in);
        if (out > 0)
            hs_pipeline_send(p, s, HS_FIRST_PHASE, to, source(p, s, to), out);
    }
    /* A reduction may overwrite what is being sent, so it waits for all the messages. A plain copy
     * of this rank's own part is made while they travel. */
    s->awaited = p->op.reduce ? s->used : 0;
}

static void handle_own_part(hs_pipeline *p, hs_slot *s)
{
    int own = p->op.group.own;
    size_t count = chunk_of(p, s, p->op.incoming[own]).count;
    if (count == 0)
        return;
    if (!p->op.reduce) {
        hs_pipeline_copy(p, s, (hs_buffer){source(p, s, own), count}, destination(p, s, own), true);
        return;
    }
    for (int from = 0; from < p->op.group.size; from++)
        p->pointers[from] = p->op.incoming[from].count > 0 ? destination(p, s, from) : NULL;
    p->pointers[own] = p->op.outgoing[own].count > 0 ? source(p, s, own) : NULL;
    hs_pipeline_combine(p, hs_pipeline_parts(p, destination(p, s, own), count));
}

static void unstage(hs_pipeline *p, hs_slot *s)
{
    for (int from = 0; from < p->op.group.size; from++) {
        hs_buffer part = chunk_of(p, s, p->op.incoming[from]);
        if (part.data && is_staged(p, part, from))
            hs_pipeline_copy(p, s, part, hs_pipeline_receive_buffer(p, s, from), false);
    }
}

/* ---- An all-gather through shared memory ---- */

static void publish(hs_pipeline *p, hs_slot *s)
{
    int to = 0; /* any rank whose outgoing buffer is not empty */
    while (to < p->op.group.size - 1 && p->op.outgoing[to].count == 0)
        to++;
    if (!validate_outgoing(p, s))
        return;
    hs_shared_memory_publish(p, s, source(p, s, to), chunk_of(p, s, p->op.outgoing[to]).count);
    handle_own_part(p, s); /* while the chunk is in the cache */
}

static void copy_others(hs_pipeline *p, hs_slot *s)
{
    for (int from = 0; from < p->op.group.size; from++) {
        size_t count = chunk_of(p, s, p->op.incoming[from]).count;
        if (from != p->op.group.own && count > 0)
            hs_shared_memory_copy(p, s, from, destination(p, s, from), count);
    }
    hs_shared_memory_signal(p, HS_SECOND_PHASE);
}

hs_collective_algorithm hs_alltoallv(const hs_transport *transport, const hs_collective *op)
{
    size_t size = (size_t)op->group.size, chunk = hs_pipeline_message_elements(transport, op, size);
    hs_collective_algorithm algorithm = {post, handle_own_part, .chunk = chunk, .peers = size};
    if (op->same_send_buffer && !op->reduce && hs_shared_memory_serves(transport, op->group)) {
        algorithm = hs_shared_memory_base(op, publish, copy_others);
        algorithm.chunk = hs_min(algorithm.chunk, chunk);
    }
    bool stages = op->is_unregistered || (op->device && op->device->copy_engine);
    algorithm.receive_buffers = stages ? 2 * size : op->reduce ? size : 0;
    algorithm.bypasses_cache =
        algorithm.receive_buffers == 0 && op->count * op->width * size >= CACHE_BYTES;
    algorithm.message = algorithm.chunk;
    algorithm.fetch = stage;
    algorithm.conclude = unstage;
    return algorithm;
}
