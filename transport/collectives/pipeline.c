#include "transport/collectives/pipeline.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static void submit(hs_track *t, hs_slot *s, int hop, bool sending, int peer, char *buffer,
                   size_t count)
{
    const hs_memory_region *pages = &t->pool.pages;
    bool ours = (uintptr_t)buffer - (uintptr_t)pages->base < pages->bytes;
    hs_message *request = &s->requests[s->used++];
    *request = (hs_message){.sending = sending,
                            .peer = t->job.circle.places ? t->job.circle.places[peer] : peer,
                            .buffer = buffer,
                            .length = count * t->job.width,
                            .region = ours ? pages : NULL};
    hs_flow_control_submit(t->flow_control, request, t->first_channel + hop);
}

void hs_track_send(hs_track *t, hs_slot *s, int hop, int peer, char *buffer, size_t count)
{
    submit(t, s, hop, true, peer, buffer, count);
}

void hs_track_receive(hs_track *t, hs_slot *s, int hop, int peer, char *buffer, size_t count)
{
    submit(t, s, hop, false, peer, buffer, count);
}

char *hs_inbox(const hs_track *t, const hs_slot *s, int index)
{
    return s->inboxes + (size_t)index * t->route.inbox_bytes;
}

void hs_track_copy(hs_track *t, hs_slot *s, hs_parcel outside, char *in_pool, bool inward)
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

char *hs_destination(const hs_track *t, const hs_slot *s, int j)
{
    if (t->job.into)
        return (char *)t->job.into[j] + s->first * t->job.width;
    return (t->copy_engine ? s->landing : s->inboxes) + (size_t)j * t->route.inbox_bytes;
}

bool hs_may_leave(hs_track *t, const hs_slot *s, hs_piece piece, void *copy)
{
    if (t->status < 0 || !t->route.gives || piece.count == 0)
        return t->status == HEARSAY_OK;
    hs_outgoing own = {s->data + piece.offset, s->first + piece.offset / t->job.width, piece.count,
                       copy};
    if (t->job.inspect)
        t->status = t->job.inspect(t->job.inspector, own);
    else if (copy)
        hs_copy_cached(copy, own.data, own.count * t->job.width);
    return t->status == HEARSAY_OK;
}

bool hs_fold_own(hs_track *t, const hs_slot *s, hs_piece own, hs_fold fold)
{
    bool is_finite = false;
    fold.is_finite = &is_finite;
    if (fold.n > 0 && fold.count > 0)
        t->job.fold(t->job.folder, fold);
    return is_finite || hs_may_leave(t, s, own, NULL);
}

/* ---- The stages. Each returns whether the stripe was ready for it ---- */

static char *in_vector(const hs_track *t, const hs_slot *s)
{
    return (char *)t->job.data + s->first * t->job.width;
}

static void transfer(hs_track *t, hs_slot *s, char *outside, char *in_pool, bool inward)
{
    hs_track_copy(t, s, (hs_parcel){outside, s->count, t->copy_engine != NULL}, in_pool, inward);
}

static bool is_copied(hs_track *t, hs_slot *s)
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
static int awaited(const hs_track *t, const hs_slot *s, int hop)
{
    if (t->route.laggard)
        return t->route.laggard(t, s, hop);
    return first_pending(s, hop == HS_FIRST_HOP ? s->awaited : s->used);
}

static bool fetch(hs_track *t, hs_slot *s)
{
    size_t index = t->job.backwards ? t->stripes - 1 - t->passed[HS_FETCH] : t->passed[HS_FETCH];
    s->first = index * t->route.stripe;
    bool may = !t->job.admit;
    if (!may && t->status == HEARSAY_OK)
        t->status = t->job.admit(t->job.admitter, s->first, &may);
    if (!may)
        return false;
    s->count = hs_min(t->route.stripe, t->job.count - s->first);
    s->used = s->awaited = 0;
    if (t->job.prepare)
        t->job.prepare(t->job.self, s->first, s->count);
    if (t->route.fetch)
        t->route.fetch(t, s);
    else if (!t->staged)
        s->data = in_vector(t, s);
    if (t->route.gives)
        transfer(t, s, in_vector(t, s), s->data, true);
    return true;
}

static bool begin(hs_track *t, hs_slot *s)
{
    if (!is_copied(t, s))
        return false;
    if (t->route.inspects || hs_may_leave(t, s, (hs_piece){0, s->count}, NULL))
        t->route.begin(t, s);
    return t->status == HEARSAY_OK;
}

static bool relay(hs_track *t, hs_slot *s)
{
    if (t->status < 0 || awaited(t, s, HS_FIRST_HOP) >= 0)
        return false;
    if (t->route.relay)
        t->route.relay(t, s);
    return t->status == HEARSAY_OK;
}

static bool deliver(hs_track *t, hs_slot *s)
{
    if (awaited(t, s, HS_SECOND_HOP) >= 0)
        return false;
    if (t->route.conclude)
        t->route.conclude(t, s);
    if (t->route.takes)
        transfer(t, s, in_vector(t, s), s->data, false);
    for (int j = 0; t->staged && j < t->job.degree; j++)
        transfer(t, s, hs_destination(t, s, j), hs_inbox(t, s, j), false);
    return true;
}

static bool end(hs_track *t, hs_slot *s)
{
    if (!is_copied(t, s))
        return false;
    for (int j = 0; j < t->job.degree; j++)
        t->pointers[j] = hs_destination(t, s, j);
    if (t->job.merge)
        t->job.merge(t->job.self, s->first, s->count, t->pointers);
    return true;
}

/* At most one stripe passes each stage, so the caller polls the network between them. */
bool hs_track_advance(hs_track *t, size_t ready)
{
    static bool (*const stages[HS_STAGES])(hs_track *, hs_slot *) = {fetch, begin, relay, deliver,
                                                                     end};
    size_t *passed = t->passed;
    bool worked = false;
    ready = hs_min(hs_min(ready, t->stripes), passed[HS_END] + HS_WINDOW);
    for (int i = 0; i < HS_STAGES; ready = passed[i++]) {
        if (passed[i] < ready && stages[i](t, &t->slots[passed[i] % HS_WINDOW])) {
            passed[i]++;
            worked = true;
        }
    }
    return worked;
}

void hs_track_post(hs_track *t)
{
    size_t *passed = t->passed, window = hs_min(HS_WINDOW, t->stripes);
    for (; !t->staged && !t->route.laggard && passed[HS_BEGIN] < window; passed[HS_BEGIN]++) {
        fetch(t, &t->slots[passed[HS_FETCH]]);
        begin(t, &t->slots[passed[HS_FETCH]++]);
    }
}

int hs_track_awaited(const hs_track *t)
{
    const hs_slot *oldest = &t->slots[t->passed[HS_DELIVER] % HS_WINDOW];
    if (t->passed[HS_DELIVER] == t->passed[HS_BEGIN])
        return -1;
    int rank = awaited(t, oldest, HS_FIRST_HOP);
    rank = rank >= 0 ? rank : awaited(t, oldest, HS_SECOND_HOP);
    return rank == t->transport->rank ? -1 : rank;
}

/* ---- Setting up ---- */

/* An all-reduce sends and receives twice for each peer. */
enum { REQUESTS_PER_PEER = 4 };

static hearsay_status make_requests(hs_track *t, size_t peers)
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

hearsay_status hs_track_prepare(hs_track *t, const hs_collective *job, hs_route route)
{
    t->job = *job;
    t->route = route;
    t->copy_engine = job->device ? job->device->copy_engine : NULL;
    t->staged = t->copy_engine || t->transport->needs_regions;

    size_t slots = job->count ? hs_min(HS_WINDOW, hs_divide_up(job->count, route.stripe)) : 0;
    size_t data_bytes = t->staged ? hs_round_up(route.stripe * job->width, 64) : 0;
    size_t inbox_bytes =
        job->into && !t->staged ? 0 : hs_round_up(route.inboxes * route.inbox_bytes, 64);
    size_t landing_bytes = t->copy_engine && job->degree > 0 && !job->into ? inbox_bytes : 0;
    HS_TRY(make_requests(t, hs_max(1, route.peers)));
    HS_TRY(hs_pool_reserve(&t->pool, t->transport, slots * (data_bytes + inbox_bytes),
                           t->copy_engine ? job->device : NULL, slots * landing_bytes));
    for (size_t i = 0; i < slots; i++) {
        hs_slot *s = &t->slots[i];
        s->requests = t->requests + i * t->peer_room * REQUESTS_PER_PEER;
        s->event = t->pool.events[i];
        if (data_bytes + inbox_bytes > 0) {
            s->data = t->pool.pages.base + i * (data_bytes + inbox_bytes);
            s->inboxes = s->data + data_bytes;
        }
        if (landing_bytes > 0)
            s->landing = t->pool.landing + i * landing_bytes;
    }
    return HEARSAY_OK;
}

void hs_track_start(hs_track *t)
{
    memset(t->passed, 0, sizeof t->passed);
    t->stripes = t->job.count ? hs_divide_up(t->job.count, t->route.stripe) : 0;
}

void hs_track_close(hs_track *t)
{
    hs_pool_close(&t->pool, t->transport);
    free(t->requests);
    free(t->pointers);
}
