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
    hs_peer_position furthest;
    hs_pairing_message proposal;
    int32_t root; /* of the sender's wait; the sender itself if it waits for nobody */
    int32_t asks; /* for a note in return, to learn the addressee's root */
    int32_t wishes_to_stop;
    hs_failure failure; /* sent only as far as it is filled. Until there is one, `cause` is mail */
} news;

_Static_assert(sizeof(news) <= HS_CONTROL_PAYLOAD_BYTES, "the news must fit a note");

typedef struct {
    int rank;
    double heard_at;
    bool has_verdict;
} neighbour;

struct hs_control_plane {
    hs_transport *transport;
    hs_flow_control *flow_control;
    hs_control_plane_settings settings;
    double now, next_beat;
    neighbour neighbours[HS_CONTROL_DEGREE];
    int degree;

    int64_t awaited_meeting;
    hs_peer_position own, furthest;
    hs_failure failure, suspicion;
    double suspected_for; /* in seconds during which this rank was listening */

    hs_pairing pairing;
    hs_control_stream control_stream;
    int awaited, root;
    bool waited_a_beat, asks, stop_is_wished;
};

int hs_control_plane_neighbours(int rank, int size, int neighbours[HS_CONTROL_DEGREE])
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

static void spread(hs_control_plane *o)
{
    for (int i = 0; i < o->degree; i++)
        hs_flow_control_notify(o->flow_control, o->neighbours[i].rank);
}

/* ---- Failure ---- */

static void adopt(hs_control_plane *o, const hs_failure *failure)
{
    if (o->failure.status != HEARSAY_OK)
        return;
    o->failure = *failure;
    spread(o);
}

void hs_control_plane_fail(hs_control_plane *o, hearsay_status status, int failed_rank,
                           const char *format, ...)
{
    hs_failure failure = {.status = status, .failed_rank = failed_rank};
    va_list arguments;
    va_start(arguments, format);
    hs_vformat(failure.cause, sizeof failure.cause, format, arguments);
    va_end(arguments);
    adopt(o, &failure);
}

void hs_control_plane_suspect(hs_control_plane *o, int rank, const char *format, ...)
{
    if (o->suspicion.status != HEARSAY_OK)
        return;
    o->suspicion = (hs_failure){.status = HEARSAY_ERROR_PEER, .failed_rank = rank};
    va_list arguments;
    va_start(arguments, format);
    hs_vformat(o->suspicion.cause, sizeof o->suspicion.cause, format, arguments);
    va_end(arguments);
}

static void link_broke(void *self, int peer, const char *why)
{
    hs_control_plane *o = self;
    hs_rank_name who = hs_rank_map_name(o->settings.rank_map, peer);
    if (peer == o->transport->rank)
        hs_control_plane_fail(o, HEARSAY_ERROR_SYSTEM, peer, "%s cannot post a message: %s",
                              who.text, why);
    else
        hs_control_plane_suspect(o, peer, "%s is dead or cut off: its connection broke (%s)",
                                 who.text, why);
}

const hs_failure *hs_control_plane_failure(const hs_control_plane *o)
{
    return o->failure.status == HEARSAY_OK ? NULL : &o->failure;
}

bool hs_control_plane_failure_is_shared(const hs_control_plane *o)
{
    int mute = o->failure.status == HEARSAY_ERROR_PEER ? o->failure.failed_rank : -1;
    for (const neighbour *n = o->neighbours; n < o->neighbours + o->degree; n++)
        if (n->rank != mute &&
            !(n->has_verdict && hs_flow_control_is_notified(o->flow_control, n->rank)))
            return false;
    return true;
}

static void condemn_silent(hs_control_plane *o, int rank)
{
    /* A rank that died inside a shared transport can silence the living. */
    int stuck_lock_holder =
        o->transport->stuck_lock_holder
            ? o->transport->stuck_lock_holder(o->transport, o->settings.peer_timeout / 2)
            : -1;
    if (stuck_lock_holder >= 0)
        rank = stuck_lock_holder;
    hs_control_plane_fail(o, HEARSAY_ERROR_PEER, rank,
                          "%s is dead or cut off: it was silent for %g s (faults.peer_timeout)",
                          hs_rank_map_name(o->settings.rank_map, rank).text,
                          o->settings.peer_timeout);
}

void hs_control_plane_poll(hs_control_plane *o, double now, int awaited)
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
        if (now - n->heard_at > timeout && o->failure.status == HEARSAY_OK)
            condemn_silent(o, n->rank);
    }
}

hs_heartbeat_deadlines hs_control_plane_deadlines(const hs_control_plane *o)
{
    hs_heartbeat_deadlines watch = {o->degree};
    for (int i = 0; i < o->degree; i++) {
        watch.peers[i] = o->neighbours[i].rank;
        watch.dead_at[i] = o->neighbours[i].heard_at + o->settings.peer_timeout;
    }
    return watch;
}

/* ---- Stopping ---- */

void hs_control_plane_request_stop(hs_control_plane *o)
{
    if (!o->stop_is_wished)
        spread(o);
    o->stop_is_wished = true;
}

bool hs_control_plane_is_stop_requested(const hs_control_plane *o)
{
    return o->stop_is_wished;
}

/* ---- Who waits for whom ---- */

int hs_control_plane_root_of_wait(const hs_control_plane *o)
{
    return o->root;
}

static bool is_beyond(hs_peer_position a, hs_peer_position b)
{
    return a.barriers != b.barriers ? a.barriers > b.barriers : a.half_step > b.half_step;
}

static void learn(hs_control_plane *o, int64_t awaited_meeting, hs_peer_position position)
{
    bool changed = awaited_meeting > o->awaited_meeting;
    if (changed)
        o->awaited_meeting = awaited_meeting;
    if (o->awaited_meeting > o->own.barriers && is_beyond(o->own, position))
        position = o->own;
    if (is_beyond(position, o->furthest)) {
        o->furthest = position;
        changed = true;
    }
    if (changed)
        spread(o);
}

void hs_control_plane_enter_barrier(hs_control_plane *o, int64_t meetings_before)
{
    learn(o, meetings_before + 1, o->furthest);
}

void hs_control_plane_announce(hs_control_plane *o, int64_t barriers, int64_t half_step)
{
    o->own = (hs_peer_position){barriers, half_step, o->transport->rank};
    learn(o, o->awaited_meeting, o->furthest);
}

hs_peer_position hs_control_plane_furthest(const hs_control_plane *o)
{
    return o->furthest;
}

/* ---- Notes ---- */

static size_t write_news(void *self, int peer, void *out)
{
    hs_control_plane *o = self;
    news *n = out;
    size_t bytes = offsetof(news, failure.cause) + strlen(o->failure.cause);
    n->awaited_meeting = o->awaited_meeting;
    n->furthest = o->furthest;
    n->proposal = hs_pairing_write(&o->pairing, peer);
    n->root = o->awaited >= 0 ? o->root : o->transport->rank;
    n->wishes_to_stop = o->stop_is_wished;
    n->asks = o->asks && peer == o->awaited;
    if (n->asks)
        o->asks = false;
    memcpy(&n->failure, &o->failure, bytes - offsetof(news, failure));
    if (o->failure.status == HEARSAY_OK)
        bytes +=
            hs_control_stream_write(&o->control_stream, peer, n->failure.cause, HS_CAUSE_BYTES - 1);
    return bytes;
}

static bool is_rank(const hs_control_plane *o, int32_t rank)
{
    return rank >= 0 && rank < o->transport->size;
}

static void read_news(void *self, int peer, const void *in, size_t bytes)
{
    hs_control_plane *o = self;
    news n = {0};
    size_t head = offsetof(news, failure.cause);
    bytes = hs_min(bytes, head + HS_CAUSE_BYTES - 1);
    memcpy(&n, in, bytes);
    if (!is_rank(o, n.furthest.rank) || !is_rank(o, n.root) ||
        n.failure.status < HEARSAY_ERROR_POISON ||
        (n.failure.failed_rank != -1 && !is_rank(o, n.failure.failed_rank)))
        return;

    for (neighbour *from = o->neighbours; from < o->neighbours + o->degree; from++) {
        if (from->rank == peer) {
            from->heard_at = o->now;
            from->has_verdict |= n.failure.status < 0;
        }
    }
    if (n.failure.status < 0)
        adopt(o, &n.failure);
    if (n.wishes_to_stop)
        hs_control_plane_request_stop(o);
    learn(o, n.awaited_meeting, n.furthest);
    if (peer == o->awaited)
        o->root = n.root == o->transport->rank ? peer : n.root;
    bool has_mail = n.failure.status == HEARSAY_OK && bytes > head;
    if (!hs_pairing_read(&o->pairing, peer, n.proposal) ||
        (has_mail &&
         hs_control_stream_read(&o->control_stream, peer, n.failure.cause, bytes - head) < 0))
        link_broke(o, o->transport->rank, "out of memory");
    if (n.asks)
        hs_flow_control_notify(o->flow_control, peer);
}

hearsay_status hs_control_plane_open(hs_control_plane **opened, hs_transport *transport,
                                     const hs_control_plane_settings *settings)
{
    hs_control_plane *o = *opened = hs_allocate(1, sizeof *o, "the overlay");
    if (!o)
        return HEARSAY_ERROR_SYSTEM;
    o->transport = transport;
    o->settings = *settings;
    o->now = transport->now(transport);
    o->awaited = o->root = -1;
    int ranks[HS_CONTROL_DEGREE];
    o->degree = hs_control_plane_neighbours(transport->rank, transport->size, ranks);
    for (int i = 0; i < o->degree; i++)
        o->neighbours[i] = (neighbour){.rank = ranks[i], .heard_at = o->now};
    HS_TRY(hs_flow_control_open(&o->flow_control, transport, settings->secret,
                                (hs_control_handler){o, write_news, read_news, link_broke}));
    o->pairing = hs_pairing_for(o->flow_control, transport->rank);
    o->control_stream = (hs_control_stream){o->flow_control, transport->rank, transport->size};
    return HEARSAY_OK;
}

void hs_control_plane_close(hs_control_plane *o)
{
    if (!o)
        return;
    hs_pairing_close(&o->pairing);
    hs_control_stream_close(&o->control_stream);
    hs_flow_control_close(o->flow_control);
    free(o);
}

hs_flow_control *hs_control_plane_flow_control(const hs_control_plane *o)
{
    return o->flow_control;
}

hs_pairing *hs_control_plane_pairing(hs_control_plane *o)
{
    return &o->pairing;
}

hs_control_stream *hs_control_plane_control_stream(hs_control_plane *o)
{
    return &o->control_stream;
}
