#include "transport/collectives/pipeline.h"

#include "base/error.h"
#include "transport/collectives/batches.h"
#include "transport/collectives/sum_order.h"

#include <stdlib.h>
#include <string.h>

static const hs_memory_region *holding(const hs_memory_region *pages, const char *buffer)
{
    return pages && (uintptr_t)buffer - (uintptr_t)pages->base < pages->bytes ? pages : NULL;
}

static void submit(hs_pipeline *p, hs_slot *s, int phase, bool sending, int peer, char *buffer,
                   size_t count, bool is_empty)
{
    const hs_memory_region *pages = holding(s->pages, buffer);
    pages = pages ? pages : holding(s->batch_pages, buffer);
    pages = pages ? pages : hs_registrations_find(p->registrations, buffer, count * p->op.width);
    hs_message *request = &s->requests[s->used++];
    *request = (hs_message){.sending = sending,
                            .peer = p->op.group.dense_ranks ? p->op.group.dense_ranks[peer] : peer,
                            .buffer = buffer,
                            .length = is_empty ? 0 : count * p->op.width,
                            .region = pages,
                            .bypasses_cache = p->algorithm.bypasses_cache};
    hs_flow_control_submit(p->flow_control, request, p->first_channel + phase, count * p->op.width);
    if (p->window.most > 0)
        hs_window_follow_link(p, s, request, p->first_channel + phase);
}

void hs_pipeline_send(hs_pipeline *p, hs_slot *s, int phase, int peer, char *buffer, size_t count)
{
    submit(p, s, phase, true, peer, buffer, count, false);
}

void hs_pipeline_send_part(hs_pipeline *p, hs_slot *s, int peer, char *buffer, size_t count,
                           bool contributes)
{
    submit(p, s, HS_FIRST_PHASE, true, peer, buffer, count, !contributes);
}

void hs_pipeline_receive(hs_pipeline *p, hs_slot *s, int phase, int peer, char *buffer,
                         size_t count)
{
    submit(p, s, phase, false, peer, buffer, count, false);
}

char *hs_pipeline_receive_buffer(const hs_pipeline *p, const hs_slot *s, int index)
{
    return s->receive_buffers + (size_t)index * p->algorithm.message * p->op.width;
}

void hs_pipeline_copy(hs_pipeline *p, hs_slot *s, hs_buffer buffer, char *staging, bool stage_in)
{
    size_t bytes = buffer.count * p->op.width;
    char *to = stage_in ? staging : buffer.data, *from = stage_in ? buffer.data : staging;
    if (buffer.on_device)
        (stage_in ? p->copy_engine->download : p->copy_engine->upload)(p->op.device, to, from,
                                                                       bytes, s->event);
    else if (to != from)
        hs_copy(to, from, bytes, p->algorithm.bypasses_cache);
    s->copying |= buffer.on_device;
}

char *hs_pipeline_destination(const hs_pipeline *p, const hs_slot *s, int j)
{
    if (s->received)
        return s->received + (size_t)j * s->received_stride;
    if (p->op.into)
        return (char *)p->op.into[j] + s->first * p->op.width;
    return hs_pipeline_receive_buffer(p, s, j);
}

bool hs_pipeline_validate(hs_pipeline *p, const hs_slot *s, hs_share share, void *copy)
{
    if (p->status < 0 || !p->algorithm.reads || share.count == 0)
        return p->status == HEARSAY_OK;
    hs_outgoing own = {s->data + share.offset, s->first + share.offset / p->op.width, share.count,
                       copy};
    if (p->op.validate)
        p->status = p->op.validate(p->op.validate_context, own);
    else if (copy)
        hs_copy_cached(copy, own.data, own.count * p->op.width);
    return p->status == HEARSAY_OK;
}

/* Tree order needs each part's place, and rank order only the parts that there are. */
hs_reduce_args hs_pipeline_parts(hs_pipeline *p, void *out, size_t count)
{
    bool keeps_places = hs_sum_order_is_tree(p->transport, &p->op);
    int n = 0, ranks = 0;
    for (int from = 0; from < p->op.group.size; from++) {
        ranks += p->pointers[from] != NULL;
        if (p->pointers[from] || keeps_places)
            p->pointers[n++] = p->pointers[from];
    }
    return (hs_reduce_args){out, (const void *const *)p->pointers, n, count, ranks};
}

void hs_pipeline_combine(const hs_pipeline *p, hs_reduce_args args)
{
    hs_sum_order_reduce(p->transport, &p->op, args);
}

bool hs_pipeline_reduce(hs_pipeline *p, const hs_slot *s, hs_share own, hs_reduce_args reduce)
{
    bool is_finite = false;
    reduce.is_finite = &is_finite;
    if (reduce.n > 0 && reduce.count > 0)
        hs_pipeline_combine(p, reduce);
    return is_finite || hs_pipeline_validate(p, s, own, NULL);
}

/* ---- The stages. Each returns whether the chunk has passed it ---- */

static bool is_copied(hs_pipeline *p, hs_slot *s)
{
    bool complete = true;
    if (s->copying && p->status == HEARSAY_OK)
        p->status = p->copy_engine->poll(p->op.device, s->event, &complete);
    s->copying = !complete || p->status < 0;
    return !s->copying;
}

/* The peer of the first pending request among the first `count`, or -1. */
static int first_pending(const hs_slot *s, int count)
{
    for (int i = 0; i < count; i++)
        if (s->requests[i].pending)
            return s->requests[i].peer;
    return -1;
}

/* The rank for which the chunk waits, or -1. The chunk is relayed after the first phase, and
 * delivered after the second. */
static int awaited_rank(const hs_pipeline *p, const hs_slot *s, int phase)
{
    if (p->algorithm.slowest_rank)
        return p->algorithm.slowest_rank(p, s, phase);
    if (phase == HS_FIRST_PHASE && s->steps_taken < p->algorithm.steps)
        return first_pending(s, s->awaited_by_step[s->steps_taken]);
    return first_pending(s, phase == HS_FIRST_PHASE ? s->awaited : s->used);
}

static bool fetch(hs_pipeline *p, hs_slot *s)
{
    size_t index = p->op.backwards ? p->chunks - 1 - p->passed[HS_FETCH] : p->passed[HS_FETCH];
    s->first = index * p->algorithm.chunk;
    bool ready = !p->op.is_ready;
    if (!ready && p->status == HEARSAY_OK)
        p->status = p->op.is_ready(p->op.ready_context, s->first, &ready);
    if (!ready)
        return false;
    s->count = hs_min(p->algorithm.chunk, p->op.count - s->first);
    s->used = s->awaited = s->steps_taken = 0;
    if (p->op.prepare)
        p->op.prepare(p->op.self, s->first, s->count);
    if (p->algorithm.fetch)
        p->algorithm.fetch(p, s);
    else if (p->batches)
        hs_batches_fetch(p->batches, p, s);
    else
        s->data = (char *)p->op.data + s->first * p->op.width;
    return true;
}

static bool begin(hs_pipeline *p, hs_slot *s)
{
    if (!is_copied(p, s))
        return false;
    if (p->algorithm.validates || hs_pipeline_validate(p, s, (hs_share){0, s->count}, NULL))
        p->algorithm.begin(p, s);
    return p->status == HEARSAY_OK;
}

/* Lets every chunk that has begun take its next step, if the chunk before it has taken that one. */
static bool take_steps(hs_pipeline *p)
{
    bool worked = false;
    int allowed = p->algorithm.steps;
    for (hs_slot *s = p->waiting[HS_RELAY].first; s && allowed > 0; s = s->next) {
        if (s->steps_taken < allowed && p->status == HEARSAY_OK &&
            awaited_rank(p, s, HS_FIRST_PHASE) < 0) {
            p->algorithm.step(p, s);
            s->steps_taken++;
            worked = true;
        }
        allowed = s->steps_taken;
    }
    return worked;
}

static bool relay(hs_pipeline *p, hs_slot *s)
{
    if (p->status < 0 || s->steps_taken < p->algorithm.steps ||
        awaited_rank(p, s, HS_FIRST_PHASE) >= 0)
        return false;
    if (p->algorithm.relay)
        p->algorithm.relay(p, s);
    return p->status == HEARSAY_OK;
}

static bool deliver(hs_pipeline *p, hs_slot *s)
{
    if (awaited_rank(p, s, HS_SECOND_PHASE) >= 0)
        return false;
    if (p->algorithm.conclude)
        p->algorithm.conclude(p, s);
    return true;
}

static bool end(hs_pipeline *p, hs_slot *s)
{
    if (!is_copied(p, s))
        return false;
    for (int j = 0; j < p->op.degree; j++)
        p->pointers[j] = hs_pipeline_destination(p, s, j);
    if (p->op.merge)
        p->op.merge(p->op.self, s->first, s->count, p->pointers);
    return true;
}

/* Takes the oldest chunk that waits for the stage through it, if it can pass. */
static bool pass(hs_pipeline *p, int stage)
{
    static bool (*const stages[])(hs_pipeline *, hs_slot *) = {fetch, begin, relay, deliver, end};
    hs_slot *s = p->waiting[stage].first;
    if (!s || !stages[stage](p, s))
        return false;
    p->waiting[stage].first = s->next;
    hs_slot_queue_push(&p->waiting[(stage + 1) % HS_STAGES], s);
    p->passed[stage]++;
    return true;
}

/* At most one chunk passes each stage in a call, so the caller polls the network between chunks. */
bool hs_pipeline_advance(hs_pipeline *p, size_t ready)
{
    if (p->passed[HS_END] == p->chunks)
        return false;
    bool worked = p->passed[HS_FETCH] < hs_min(ready, p->chunks) && hs_window_has_room(p) &&
                  pass(p, HS_FETCH);
    worked |= take_steps(p);
    for (int stage = HS_BEGIN; stage < HS_STAGES; stage++)
        worked |= pass(p, stage);
    return worked;
}

void hs_pipeline_post(hs_pipeline *p)
{
    bool on_device = p->op.device && p->op.device->copy_engine;
    bool is_staged = p->batches || on_device || p->op.is_unregistered;
    size_t chunks = is_staged || p->algorithm.slowest_rank ? 0 : hs_min(HS_MIN_WINDOW, p->chunks);
    for (size_t i = 0; i < chunks; i++) {
        pass(p, HS_FETCH);
        pass(p, HS_BEGIN);
    }
}

int hs_pipeline_awaited_rank(const hs_pipeline *p)
{
    const hs_slot *oldest = p->waiting[HS_DELIVER].first;
    oldest = oldest ? oldest : p->waiting[HS_RELAY].first;
    if (!oldest)
        return -1;
    int rank = awaited_rank(p, oldest, HS_FIRST_PHASE);
    rank = rank >= 0 ? rank : awaited_rank(p, oldest, HS_SECOND_PHASE);
    return rank == p->transport->rank ? -1 : rank;
}

/* ---- Setting up ---- */

size_t hs_pipeline_message_elements(const hs_transport *transport, const hs_collective *op,
                                    size_t buffers)
{
    /* The receive buffers of the least window stay within the budget, unless messages would become
     * too short to be worth sending. */
    enum { BUDGET = 4 << 20, MAX_MESSAGE_BYTES = 256 << 10 };
    size_t bytes = hs_max(HS_MIN_MESSAGE_BYTES, BUDGET / HS_MIN_WINDOW / hs_max(1, buffers));
    bytes = hs_min(hs_min(bytes / 64 * 64, MAX_MESSAGE_BYTES), transport->max_message);
    return hs_max(1, hs_min(bytes / hs_pipeline_scaled_width(transport, op), op->count));
}

hearsay_status hs_pipeline_prepare(hs_pipeline *p, const hs_collective *op,
                                   hs_collective_algorithm algorithm, hs_batches *batches)
{
    p->op = *op;
    p->algorithm = algorithm;
    p->batches = batches;
    p->copy_engine = op->device && !batches ? op->device->copy_engine : NULL;
    size_t peers = hs_max(1, algorithm.peers);
    if (peers > p->pointer_capacity) {
        free(p->pointers);
        p->pointer_capacity = 0;
        HS_TRY(HS_ALLOCATE(p->pointers, peers, "requests"));
        p->pointer_capacity = peers;
    }
    memset(p->waiting, 0, sizeof p->waiting);
    return hs_window_reset(p);
}

void hs_pipeline_start(hs_pipeline *p)
{
    memset(p->passed, 0, sizeof p->passed);
    p->chunks = p->window.chunks;
}

void hs_pipeline_close(hs_pipeline *p)
{
    hs_window_close(p);
    free(p->pointers);
}
