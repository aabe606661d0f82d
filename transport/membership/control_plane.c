#include "transport/membership/control_plane.h"

#include "base/memory.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A broken link often means that the peer left over another's failure, whose news is on its way. */
static const double SUSPICION_SECONDS = 0.5;
static const double LONGEST_TICK = 0.1; /* after a longer one, that news may just be unread */

typedef struct {
    int64_t awaited_meeting; /* counted from 1 */
    hs_position furthest;
    hs_pairing_message proposal;
    int32_t root; /* of the sender's wait; the sender itself if it waits for nobody */
    int32_t asks; /* for a note in return, to learn the addressee's root */
    int32_t wishes_to_stop;
    hs_verdict verdict; /* sent only as far as it is filled. Until there is one, `cause` is mail */
} news;

_Static_assert(sizeof(news) <= HS_CONTROL_PAYLOAD_BYTES, "the news must fit a note");

typedef struct {
    int rank;
    double heard_at;
    bool has_verdict;
} neighbour;

struct hs_overlay {
    hs_transport *transport;
    hs_flow_control *flow_control;
    hs_overlay_settings settings;
    double now, next_beat;
    neighbour neighbours[HS_OVERLAY_DEGREE];
    int degree;

    int64_t awaited_meeting;
    hs_position own, furthest;
    hs_verdict verdict, suspicion;
    double suspected_for; /* in seconds during which this rank was listening */

    hs_pairing pairing;
    hs_control_stream control_stream;
    int awaited, root;
    bool waited_a_beat, asks, stop_is_wished;
};

int hs_overlay_neighbours(int rank, int size, int neighbours[HS_OVERLAY_DEGREE])
{
    int near[] = {(rank + 1) % size, (rank + size - 1) % size, (rank - 1) / 2, 2 * rank + 1,
                  2 * rank + 2};
    int degree = 0;
    for (size_t i = 0; i < HS_COUNT(near); i++) {
        bool skip = near[i] == rank || near[i] >= size;
        for (int j = 0; j < degree; j++)
            skip |= neighbours[j] == near[i];
        if (!skip)
            neighbours[degree++] = near[i];
    }
    return degree;
}

static void spread(hs_overlay *o)
{
    for (int i = 0; i < o->degree; i++)
        hs_flow_control_notify(o->flow_control, o->neighbours[i].rank);
}

/* ---- Failure ---- */

static void adopt(hs_overlay *o, const hs_verdict *verdict)
{
    if (o->verdict.status != HEARSAY_OK)
        return;
    o->verdict = *verdict;
    spread(o);
}

void hs_condemn(hs_overlay *o, hearsay_status status, int culprit, const char *format, ...)
{
    hs_verdict verdict = {.status = status, .culprit = culprit};
    va_list arguments;
    va_start(arguments, format);
    hs_vformat(verdict.cause, sizeof verdict.cause, format, arguments);
    va_end(arguments);
    adopt(o, &verdict);
}

void hs_suspect(hs_overlay *o, int rank, const char *format, ...)
{
    if (o->suspicion.status != HEARSAY_OK)
        return;
    o->suspicion = (hs_verdict){.status = HEARSAY_ERROR_PEER, .culprit = rank};
    va_list arguments;
    va_start(arguments, format);
    hs_vformat(o->suspicion.cause, sizeof o->suspicion.cause, format, arguments);
    va_end(arguments);
}

static void link_broke(void *self, int peer, const char *why)
{
    hs_overlay *o = self;
    hs_who who = hs_who_is(o->settings.roster, peer);
    if (peer == o->transport->rank)
        hs_condemn(o, HEARSAY_ERROR_SYSTEM, peer, "%s cannot post a message: %s", who.text, why);
    else
        hs_suspect(o, peer, "%s is dead or cut off: its connection broke (%s)", who.text, why);
}

const hs_verdict *hs_overlay_verdict(const hs_overlay *o)
{
    return o->verdict.status == HEARSAY_OK ? NULL : &o->verdict;
}

bool hs_verdict_is_shared(const hs_overlay *o)
{
    int mute = o->verdict.status == HEARSAY_ERROR_PEER ? o->verdict.culprit : -1;
    for (const neighbour *n = o->neighbours; n < o->neighbours + o->degree; n++)
        if (n->rank != mute &&
            !(n->has_verdict && hs_flow_control_is_notified(o->flow_control, n->rank)))
            return false;
    return true;
}

static void condemn_silent(hs_overlay *o, int rank)
{
    /* A rank that died inside a shared transport can silence the living. */
    int stuck_lock_holder =
        o->transport->stuck_lock_holder
            ? o->transport->stuck_lock_holder(o->transport, o->settings.peer_timeout / 2)
            : -1;
    if (stuck_lock_holder >= 0)
        rank = stuck_lock_holder;
    hs_condemn(o, HEARSAY_ERROR_PEER, rank,
               "%s is dead or cut off: it was silent for %g s (faults.peer_timeout)",
               hs_who_is(o->settings.roster, rank).text, o->settings.peer_timeout);
}

void hs_overlay_tick(hs_overlay *o, double now, int awaited)
{
    double timeout = o->settings.peer_timeout;
    /* If we were frozen ourselves, as in a suspended job, the silence proves nothing. */
    double frozen = now - o->now > timeout / 4 ? now - o->now : 0;
    if (o->suspicion.status != HEARSAY_OK)
        o->suspected_for += fmin(now - o->now, LONGEST_TICK);
    o->now = now;
    if (awaited != o->awaited) {
        o->root = o->awaited = awaited;
        o->waited_a_beat = false;
    }
    if (now >= o->next_beat) {
        o->next_beat = now + o->settings.beat;
        spread(o);
        o->asks = o->waited_a_beat;
        if (o->asks)
            hs_flow_control_notify(o->flow_control, awaited);
        o->waited_a_beat = awaited >= 0;
    }
    if (o->suspected_for > SUSPICION_SECONDS)
        adopt(o, &o->suspicion);
    for (neighbour *n = o->neighbours; n < o->neighbours + o->degree; n++) {
        n->heard_at += frozen;
        if (now - n->heard_at > timeout && o->verdict.status == HEARSAY_OK)
            condemn_silent(o, n->rank);
    }
}

hs_watch hs_overlay_watch(const hs_overlay *o)
{
    hs_watch watch = {o->degree};
    for (int i = 0; i < o->degree; i++) {
        watch.peers[i] = o->neighbours[i].rank;
        watch.dead_at[i] = o->neighbours[i].heard_at + o->settings.peer_timeout;
    }
    return watch;
}

/* ---- Stopping ---- */

void hs_wish_to_stop(hs_overlay *o)
{
    if (!o->stop_is_wished)
        spread(o);
    o->stop_is_wished = true;
}

bool hs_is_stop_wished(const hs_overlay *o)
{
    return o->stop_is_wished;
}

/* ---- Who waits for whom ---- */

int hs_root_of_wait(const hs_overlay *o)
{
    return o->root;
}

static bool is_beyond(hs_position a, hs_position b)
{
    return a.meetings != b.meetings ? a.meetings > b.meetings : a.tick > b.tick;
}

static void learn(hs_overlay *o, int64_t awaited_meeting, hs_position position)
{
    bool changed = awaited_meeting > o->awaited_meeting;
    if (changed)
        o->awaited_meeting = awaited_meeting;
    if (o->awaited_meeting > o->own.meetings && is_beyond(o->own, position))
        position = o->own;
    if (is_beyond(position, o->furthest)) {
        o->furthest = position;
        changed = true;
    }
    if (changed)
        spread(o);
}

void hs_await_meeting(hs_overlay *o, int64_t meetings_before)
{
    learn(o, meetings_before + 1, o->furthest);
}

void hs_reach(hs_overlay *o, int64_t meetings, int64_t tick)
{
    o->own = (hs_position){meetings, tick, o->transport->rank};
    learn(o, o->awaited_meeting, o->furthest);
}

hs_position hs_furthest(const hs_overlay *o)
{
    return o->furthest;
}

/* ---- Notes ---- */

static size_t write_news(void *self, int peer, void *out)
{
    hs_overlay *o = self;
    news *n = out;
    size_t bytes = offsetof(news, verdict.cause) + strlen(o->verdict.cause);
    n->awaited_meeting = o->awaited_meeting;
    n->furthest = o->furthest;
    n->proposal = hs_pairing_write(&o->pairing, peer);
    n->root = o->awaited >= 0 ? o->root : o->transport->rank;
    n->wishes_to_stop = o->stop_is_wished;
    n->asks = o->asks && peer == o->awaited;
    if (n->asks)
        o->asks = false;
    memcpy(&n->verdict, &o->verdict, bytes - offsetof(news, verdict));
    if (o->verdict.status == HEARSAY_OK)
        bytes +=
            hs_control_stream_write(&o->control_stream, peer, n->verdict.cause, HS_CAUSE_BYTES - 1);
    return bytes;
}

static bool is_rank(const hs_overlay *o, int32_t rank)
{
    return rank >= 0 && rank < o->transport->size;
}

static void read_news(void *self, int peer, const void *in, size_t bytes)
{
    hs_overlay *o = self;
    news n = {0};
    size_t head = offsetof(news, verdict.cause);
    bytes = hs_min(bytes, head + HS_CAUSE_BYTES - 1);
    memcpy(&n, in, bytes);
    if (!is_rank(o, n.furthest.rank) || !is_rank(o, n.root) ||
        n.verdict.status < HEARSAY_ERROR_POISON ||
        (n.verdict.culprit != -1 && !is_rank(o, n.verdict.culprit)))
        return;

    for (neighbour *from = o->neighbours; from < o->neighbours + o->degree; from++) {
        if (from->rank == peer) {
            from->heard_at = o->now;
            from->has_verdict |= n.verdict.status < 0;
        }
    }
    if (n.verdict.status < 0)
        adopt(o, &n.verdict);
    if (n.wishes_to_stop)
        hs_wish_to_stop(o);
    learn(o, n.awaited_meeting, n.furthest);
    if (peer == o->awaited)
        o->root = n.root == o->transport->rank ? peer : n.root;
    bool has_mail = n.verdict.status == HEARSAY_OK && bytes > head;
    if (!hs_pairing_read(&o->pairing, peer, n.proposal) ||
        (has_mail &&
         hs_control_stream_read(&o->control_stream, peer, n.verdict.cause, bytes - head) < 0))
        link_broke(o, o->transport->rank, "out of memory");
    if (n.asks)
        hs_flow_control_notify(o->flow_control, peer);
}

hearsay_status hs_overlay_open(hs_overlay **opened, hs_transport *transport,
                               const hs_overlay_settings *settings)
{
    hs_overlay *o = *opened = hs_allocate(1, sizeof *o, "the overlay");
    if (!o)
        return HEARSAY_ERROR_SYSTEM;
    o->transport = transport;
    o->settings = *settings;
    o->now = transport->now(transport);
    o->awaited = o->root = -1;
    int ranks[HS_OVERLAY_DEGREE];
    o->degree = hs_overlay_neighbours(transport->rank, transport->size, ranks);
    for (int i = 0; i < o->degree; i++)
        o->neighbours[i] = (neighbour){.rank = ranks[i], .heard_at = o->now};
    HS_TRY(hs_flow_control_open(&o->flow_control, transport, settings->secret,
                                (hs_control_handler){o, write_news, read_news, link_broke}));
    o->pairing = hs_pairing_for(o->flow_control, transport->rank);
    o->control_stream = (hs_control_stream){o->flow_control, transport->rank, transport->size};
    return HEARSAY_OK;
}

void hs_overlay_close(hs_overlay *o)
{
    if (!o)
        return;
    hs_pairing_close(&o->pairing);
    hs_control_stream_close(&o->control_stream);
    hs_flow_control_close(o->flow_control);
    free(o);
}

hs_flow_control *hs_overlay_messenger(const hs_overlay *o)
{
    return o->flow_control;
}

hs_pairing *hs_overlay_pairing(hs_overlay *o)
{
    return &o->pairing;
}

hs_control_stream *hs_overlay_mail(hs_overlay *o)
{
    return &o->control_stream;
}
