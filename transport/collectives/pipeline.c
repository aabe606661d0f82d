#include "transport/collectives/pipeline.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static void submit(hs_pipeline *t, hs_slot *s, int phase, bool sending, int peer, char *buffer,
                   size_t count)
{
    const hs_memory_region *pages = &t->staging.pages;
    bool ours = (uintptr_t)buffer - (uintptr_t)pages->base < pages->bytes;
    hs_message *request = &s->requests[s->used++];
    *request =
        (hs_message){.sending = sending,
                     .peer = t->job.group.dense_ranks ? t->job.group.dense_ranks[peer] : peer,
                     .buffer = buffer,
                     .length = count * t->job.width,
                     .region = ours ? pages : NULL};
    hs_flow_control_submit(t->flow_control, request, t->first_channel + phase);
}

void hs_pipeline_send(hs_pipeline *t, hs_slot *s, int phase, int peer, char *buffer, size_t count)
{
    submit(t, s, phase, true, peer, buffer, count);
}

void hs_pipeline_receive(hs_pipeline *t, hs_slot *s, int phase, int peer, char *buffer,
                         size_t count)
{
    submit(t, s, phase, false, peer, buffer, count);
}

char *hs_pipeline_receive_buffer(const hs_pipeline *t, const hs_slot *s, int index)
{
    return s->receive_buffers + (size_t)index * t->algorithm.receive_buffer_bytes;
}

void hs_pipeline_copy(hs_pipeline *t, hs_slot *s, hs_buffer outside, char *in_pool, bool inward)
{
    size_t bytes = outside.count * t->job.width;
    char *to = inward ? in_pool : outside.data, *from = inward ? outside.data : in_pool;
    if (outside.on_device)
        (inward ? t->copy_engine->download : t->copy_engine->upload)(t->job.device, to, from, bytes,
                                                                     s->event);
    else if (to != from)
        hs_copy_cached(to, from, bytes);
    s->copying |= outside.on_device;
}

char *hs_pipeline_destination(const hs_pipeline *t, const hs_slot *s, int j)
{
    if (t->job.into)
        return (char *)t->job.into[j] + s->first * t->job.width;
    return (t->copy_engine ? s->device_buffers : s->receive_buffers) +
           (size_t)j * t->algorithm.receive_buffer_bytes;
}

bool hs_pipeline_validate(hs_pipeline *t, const hs_slot *s, hs_share message_elements, void *copy)
{
    if (t->status < 0 || !t->algorithm.reads || message_elements.count == 0)
        return t->status == HEARSAY_OK;
    hs_outgoing own = {s->data + message_elements.offset,
                       s->first + message_elements.offset / t->job.width, message_elements.count,
                       copy};
    if (t->job.validate)
        t->status = t->job.validate(t->job.validate_context, own);
    else if (copy)
        hs_copy_cached(copy, own.data, own.count * t->job.width);
    return t->status == HEARSAY_OK;
}

bool hs_pipeline_reduce(hs_pipeline *t, const hs_slot *s, hs_share own, hs_reduce_args reduce)
{
    bool is_finite = false;
    reduce.is_finite = &is_finite;
    if (reduce.n > 0 && reduce.count > 0)
        t->job.reduce(t->job.reduce_context, reduce);
    return is_finite || hs_pipeline_validate(t, s, own, NULL);
}

/* ---- The stages. Each returns whether the stripe was ready for it ---- */

static char *in_vector(const hs_pipeline *t, const hs_slot *s)
{
    return (char *)t->job.data + s->first * t->job.width;
}

static void transfer(hs_pipeline *t, hs_slot *s, char *outside, char *in_pool, bool inward)
{
    hs_pipeline_copy(t, s, (hs_buffer){outside, s->count, t->copy_engine != NULL}, in_pool, inward);
}

static bool is_copied(hs_pipeline *t, hs_slot *s)
{
    bool complete = true;
    if (s->copying && t->status == HEARSAY_OK)
        t->status = t->copy_engine->poll(t->job.device, s->event, &complete);
    s->copying = !complete || t->status < 0;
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

/* The rank for which the stripe waits, to be relayed after the first hop or delivered after the
 * second; or -1. */
static int awaited(const hs_pipeline *t, const hs_slot *s, int phase)
{
    if (t->algorithm.slowest_rank)
        return t->algorithm.slowest_rank(t, s, phase);
    return first_pending(s, phase == HS_FIRST_PHASE ? s->awaited : s->used);
}

static bool fetch(hs_pipeline *t, hs_slot *s)
{
    size_t index = t->job.backwards ? t->chunks - 1 - t->passed[HS_FETCH] : t->passed[HS_FETCH];
    s->first = index * t->algorithm.chunk;
    bool may = !t->job.is_ready;
    if (!may && t->status == HEARSAY_OK)
        t->status = t->job.is_ready(t->job.ready_context, s->first, &may);
    if (!may)
        return false;
    s->count = hs_min(t->algorithm.chunk, t->job.count - s->first);
    s->used = s->awaited = 0;
    if (t->job.prepare)
        t->job.prepare(t->job.self, s->first, s->count);
    if (t->algorithm.fetch)
        t->algorithm.fetch(t, s);
    else if (!t->staged)
        s->data = in_vector(t, s);
    if (t->algorithm.reads)
        transfer(t, s, in_vector(t, s), s->data, true);
    return true;
}

static bool begin(hs_pipeline *t, hs_slot *s)
{
    if (!is_copied(t, s))
        return false;
    if (t->algorithm.validates || hs_pipeline_validate(t, s, (hs_share){0, s->count}, NULL))
        t->algorithm.begin(t, s);
    return t->status == HEARSAY_OK;
}

static bool relay(hs_pipeline *t, hs_slot *s)
{
    if (t->status < 0 || awaited(t, s, HS_FIRST_PHASE) >= 0)
        return false;
    if (t->algorithm.relay)
        t->algorithm.relay(t, s);
    return t->status == HEARSAY_OK;
}

static bool deliver(hs_pipeline *t, hs_slot *s)
{
    if (awaited(t, s, HS_SECOND_PHASE) >= 0)
        return false;
    if (t->algorithm.conclude)
        t->algorithm.conclude(t, s);
    if (t->algorithm.writes)
        transfer(t, s, in_vector(t, s), s->data, false);
    for (int j = 0; t->staged && j < t->job.degree; j++)
        transfer(t, s, hs_pipeline_destination(t, s, j), hs_pipeline_receive_buffer(t, s, j),
                 false);
    return true;
}

static bool end(hs_pipeline *t, hs_slot *s)
{
    if (!is_copied(t, s))
        return false;
    for (int j = 0; j < t->job.degree; j++)
        t->pointers[j] = hs_pipeline_destination(t, s, j);
    if (t->job.merge)
        t->job.merge(t->job.self, s->first, s->count, t->pointers);
    return true;
}

/* At most one stripe passes each stage, so the caller polls the network between them. */
bool hs_pipeline_advance(hs_pipeline *t, size_t ready)
{
    static bool (*const stages[HS_STAGES])(hs_pipeline *, hs_slot *) = {fetch, begin, relay,
                                                                        deliver, end};
    size_t *passed = t->passed;
    bool worked = false;
    ready = hs_min(hs_min(ready, t->chunks), passed[HS_END] + HS_WINDOW);
    for (int i = 0; i < HS_STAGES; ready = passed[i++]) {
        if (passed[i] < ready && stages[i](t, &t->slots[passed[i] % HS_WINDOW])) {
            passed[i]++;
            worked = true;
        }
    }
    return worked;
}

void hs_pipeline_post(hs_pipeline *t)
{
    size_t *passed = t->passed, window = hs_min(HS_WINDOW, t->chunks);
    for (; !t->staged && !t->algorithm.slowest_rank && passed[HS_BEGIN] < window;
         passed[HS_BEGIN]++) {
        fetch(t, &t->slots[passed[HS_FETCH]]);
        begin(t, &t->slots[passed[HS_FETCH]++]);
    }
}

int hs_pipeline_awaited_rank(const hs_pipeline *t)
{
    const hs_slot *oldest = &t->slots[t->passed[HS_DELIVER] % HS_WINDOW];
    if (t->passed[HS_DELIVER] == t->passed[HS_BEGIN])
        return -1;
    int rank = awaited(t, oldest, HS_FIRST_PHASE);
    rank = rank >= 0 ? rank : awaited(t, oldest, HS_SECOND_PHASE);
    return rank == t->transport->rank ? -1 : rank;
}

/* ---- Setting up ---- */

/* An all-reduce sends and receives twice for each peer. */
enum { REQUESTS_PER_PEER = 4 };

static hearsay_status make_requests(hs_pipeline *t, size_t peers)
{
    if (peers <= t->peer_room)
        return HEARSAY_OK;
    free(t->requests);
    free(t->pointers);
    t->requests =
        hs_allocate(peers * REQUESTS_PER_PEER * HS_WINDOW, sizeof(hs_message), "requests");
    t->pointers = hs_allocate(peers, sizeof(void *), "requests");
    t->peer_room = t->requests && t->pointers ? peers : 0;
    return t->peer_room ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}

hearsay_status hs_pipeline_prepare(hs_pipeline *t, const hs_collective *job,
                                   hs_collective_algorithm algorithm)
{
    t->job = *job;
    t->algorithm = algorithm;
    t->copy_engine = job->device ? job->device->copy_engine : NULL;
    t->staged = t->copy_engine || t->transport->needs_regions;

    size_t slots = job->count ? hs_min(HS_WINDOW, hs_divide_up(job->count, algorithm.chunk)) : 0;
    size_t data_bytes = t->staged ? hs_round_up(algorithm.chunk * job->width, 64) : 0;
    size_t receive_buffer_bytes =
        job->into && !t->staged
            ? 0
            : hs_round_up(algorithm.receive_buffers * algorithm.receive_buffer_bytes, 64);
    size_t device_buffer_bytes =
        t->copy_engine && job->degree > 0 && !job->into ? receive_buffer_bytes : 0;
    HS_TRY(make_requests(t, hs_max(1, algorithm.peers)));
    HS_TRY(hs_staging_reserve(&t->staging, t->transport,
                              slots * (data_bytes + receive_buffer_bytes),
                              t->copy_engine ? job->device : NULL, slots * device_buffer_bytes));
    for (size_t i = 0; i < slots; i++) {
        hs_slot *s = &t->slots[i];
        s->requests = t->requests + i * t->peer_room * REQUESTS_PER_PEER;
        s->event = t->staging.events[i];
        if (data_bytes + receive_buffer_bytes > 0) {
            s->data = t->staging.pages.base + i * (data_bytes + receive_buffer_bytes);
            s->receive_buffers = s->data + data_bytes;
        }
        if (device_buffer_bytes > 0)
            s->device_buffers = t->staging.device_buffers + i * device_buffer_bytes;
    }
    return HEARSAY_OK;
}

void hs_pipeline_start(hs_pipeline *t)
{
    memset(t->passed, 0, sizeof t->passed);
    t->chunks = t->job.count ? hs_divide_up(t->job.count, t->algorithm.chunk) : 0;
}

void hs_pipeline_close(hs_pipeline *t)
{
    hs_staging_close(&t->staging, t->transport);
    free(t->requests);
    free(t->pointers);
}
