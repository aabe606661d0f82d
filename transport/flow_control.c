#include "transport/flow_control.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { INBOX = 32, OUTBOX = 64, NOTES = INBOX + OUTBOX };

/* A tag is channel, sender and the message's number, each from the top, under the secret, which
 * changes with the members. The channel's field has room for groups. */
enum { NUMBER_BITS = 16, NOTE_CHANNEL = HS_CHANNELS, NOTE_LANE = HS_STREAM_COUNT };

typedef struct {
    uint64_t secret;
    uint32_t sender;
    uint32_t posted[HS_CHANNELS]; /* receives that the sender has posted for the addressee */
    _Alignas(8) char news[HS_CONTROL_PAYLOAD_BYTES];
} note;

typedef struct {
    hs_message *first, *last;
} queue;

/* Counters wrap, and are compared by their difference. */
typedef struct {
    queue waiting;           /* sends, in order */
    uint32_t sent, allowed;  /* of our sends */
    uint32_t issued, posted; /* of our receives */
} flow;

typedef struct peer {
    int rank;
    flow flows[HS_CHANNELS];
    bool note_due, note_in_flight;
    bool is_heard;
    double met_at; /* by the transport's clock, if dials clash */
    bool listed;   /* in the messenger's `busy` */
    struct peer *next;
} peer;

struct hs_flow_control {
    hs_transport *transport;
    hs_control_handler listener;
    uint64_t secret[2];
    peer **peers; /* by rank; made at first contact */
    peer *busy;   /* those with something to post */
    struct {
        queue waiting;
        size_t room;
    } receives[HS_STREAM_COUNT + 1];
    queue free_notes;
    hs_memory_region notes;
    hs_message note_requests[NOTES];
    hs_traffic traffic;
};

static void push(queue *q, hs_message *request)
{
    request->next = NULL;
    *(q->first ? &q->last->next : &q->first) = request;
    q->last = request;
}

static void pop(queue *q)
{
    q->first = q->first->next;
}

static bool is_after(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) > 0;
}

static uint64_t make_tag(const hs_flow_control *m, int channel, int sender, uint32_t number)
{
    uint64_t fields = ((uint64_t)channel << HS_RANK_BITS | (uint64_t)sender) << NUMBER_BITS |
                      (number & ((1U << NUMBER_BITS) - 1));
    return (fields ^ m->secret[0]) & HS_TAG_MASK;
}

static int channel_of(const hs_flow_control *m, const hs_message *request)
{
    return (int)((request->tag ^ make_tag(m, 0, 0, 0)) >> (HS_RANK_BITS + NUMBER_BITS));
}

static void queue_receive(hs_flow_control *m, hs_message *request)
{
    push(&m->receives[channel_of(m, request) / HS_STREAM_CHANNELS].waiting, request);
}

static peer *find_peer(hs_flow_control *m, int rank)
{
    if (!m->peers[rank]) {
        m->peers[rank] = calloc(1, sizeof(peer));
        if (!m->peers[rank]) {
            m->listener.broken(m->listener.self, m->transport->rank, "out of memory");
            return NULL;
        }
        m->peers[rank]->rank = rank;
        if (m->transport->simultaneous_connect_fails)
            m->peers[rank]->met_at = m->transport->now(m->transport);
    }
    return m->peers[rank];
}

static void mark_busy(hs_flow_control *m, peer *p)
{
    if (p->listed)
        return;
    p->listed = true;
    p->next = m->busy;
    m->busy = p;
}

/* Where dials clash, the lower rank of two makes the first contact. The higher does so only after a
 * while, since the lower may have no reason to. */
static bool is_undialled(const hs_flow_control *m, const peer *p)
{
    return m->transport->simultaneous_connect_fails && !p->is_heard;
}

static bool gives_way(const hs_flow_control *m, const peer *p)
{
    static const double SECONDS = 0.25;
    return is_undialled(m, p) && p->rank < m->transport->rank &&
           m->transport->now(m->transport) - p->met_at < SECONDS;
}

void hs_flow_control_notify(hs_flow_control *m, int rank)
{
    peer *p = find_peer(m, rank);
    if (p) {
        p->note_due = true;
        mark_busy(m, p);
    }
}

bool hs_flow_control_is_notified(const hs_flow_control *m, int rank)
{
    const peer *p = m->peers[rank];
    return !p || (!p->note_due && !p->note_in_flight);
}

void hs_flow_control_submit(hs_flow_control *m, hs_message *request, int channel)
{
    request->pending = true;
    peer *p = find_peer(m, request->peer);
    if (!p)
        return;
    flow *s = &p->flows[channel];
    if (request->sending) {
        push(&s->waiting, request);
        p->note_due |= is_undialled(m, p) && p->rank > m->transport->rank;
        mark_busy(m, p);
    } else {
        request->tag = make_tag(m, channel, request->peer, s->issued++);
        queue_receive(m, request);
    }
}

/* ---- Finished requests ---- */

static void expect_note(hs_flow_control *m, hs_message *request)
{
    request->length = sizeof(note);
    queue_receive(m, request);
}

static void read_note(hs_flow_control *m, const hs_message *request)
{
    const note *n = request->buffer;
    if (request->error || request->length < offsetof(note, news) || n->secret != m->secret[1] ||
        n->sender >= (uint32_t)m->transport->size)
        return;
    peer *p = find_peer(m, (int)n->sender);
    if (!p)
        return;
    p->is_heard = true;
    for (int channel = 0; channel < HS_CHANNELS; channel++) {
        flow *s = &p->flows[channel];
        if (is_after(n->posted[channel], s->allowed)) {
            s->allowed = n->posted[channel];
            mark_busy(m, p);
        }
    }
    m->listener.read(m->listener.self, p->rank, n->news, request->length - offsetof(note, news));
}

static void finish(hs_flow_control *m, hs_message *request)
{
    if (!request->error)
        *(request->sending ? &m->traffic.sent : &m->traffic.received) += request->length;
    else if (request->peer >= 0)
        m->listener.broken(m->listener.self, request->peer, request->error);

    if (channel_of(m, request) != NOTE_CHANNEL) {
        request->pending = request->error != NULL;
        m->traffic.messages++;
    } else if (request->sending) {
        peer *p = m->peers[request->peer];
        p->note_in_flight = false;
        if (p->note_due)
            mark_busy(m, p);
        push(&m->free_notes, request);
    } else {
        read_note(m, request);
        expect_note(m, request);
    }
}

bool hs_flow_control_poll(hs_flow_control *m)
{
    hs_message *done[32];
    int count = m->transport->poll(m->transport, done, HS_COUNT(done));
    for (int i = 0; i < count; i++) {
        m->receives[channel_of(m, done[i]) / HS_STREAM_CHANNELS].room += !done[i]->sending;
        finish(m, done[i]);
    }
    return count > 0;
}

/* ---- Posting ---- */

/* Takes the queue's first request off it, unless the transport is busy. */
static bool post_first(hs_flow_control *m, queue *q)
{
    hs_message *request = q->first;
    request->error = NULL;
    hs_post_result posting = m->transport->post(m->transport, request);
    if (posting == HS_BUSY)
        return false;
    pop(q);
    if (posting == HS_REFUSED)
        m->listener.broken(m->listener.self, m->transport->rank, request->error);
    if (posting != HS_POSTED)
        finish(m, request);
    return true;
}

/* Strictly in order: with little room, it goes to the receives that the later ones depend on. */
static bool post_receives(hs_flow_control *m, int stream)
{
    queue *waiting = &m->receives[stream].waiting;
    while (waiting->first && m->receives[stream].room > 0) {
        hs_message *request = waiting->first;
        if (!post_first(m, waiting) || request->error)
            return false;
        m->receives[stream].room--;
        if (stream != NOTE_LANE) {
            m->peers[request->peer]->flows[channel_of(m, request)].posted++;
            hs_flow_control_notify(m, request->peer);
        }
    }
    return true;
}

static bool post_note(hs_flow_control *m, peer *p)
{
    if (!p->note_due || p->note_in_flight)
        return true;
    hs_message *request = m->free_notes.first;
    if (!request || gives_way(m, p))
        return false;
    note *n = request->buffer;
    n->secret = m->secret[1];
    n->sender = (uint32_t)m->transport->rank;
    for (int channel = 0; channel < HS_CHANNELS; channel++)
        n->posted[channel] = p->flows[channel].posted;
    request->peer = p->rank;
    request->length = offsetof(note, news) + m->listener.write(m->listener.self, p->rank, n->news);
    if (!post_first(m, &m->free_notes))
        return false;
    p->note_due = false;
    p->note_in_flight = !request->error;
    return true;
}

static bool post_sends(hs_flow_control *m, peer *p)
{
    for (int channel = 0; channel < HS_CHANNELS; channel++) {
        flow *s = &p->flows[channel];
        for (; s->waiting.first && is_after(s->allowed, s->sent); s->sent++) {
            s->waiting.first->tag = make_tag(m, channel, m->transport->rank, s->sent);
            if (!post_first(m, &s->waiting))
                return false;
        }
    }
    return true;
}

bool hs_flow_control_flush(hs_flow_control *m)
{
    bool all_posted = true;
    for (int stream = NOTE_LANE; stream >= 0; stream--)
        all_posted &= post_receives(m, stream);
    peer *list = m->busy;
    m->busy = NULL;
    while (list) {
        peer *p = list;
        list = p->next;
        p->listed = false;
        if (!post_note(m, p) || !post_sends(m, p)) {
            mark_busy(m, p);
            all_posted = false;
        }
    }
    return !all_posted;
}

hs_traffic hs_flow_control_traffic(const hs_flow_control *m)
{
    return m->traffic;
}

void hs_flow_control_count_traffic(hs_flow_control *m, size_t sent, size_t received)
{
    m->traffic.sent += sent;
    m->traffic.received += received;
}

hearsay_status hs_flow_control_open(hs_flow_control **opened, hs_transport *transport,
                                    const uint64_t secret[2], hs_control_handler listener)
{
    hs_flow_control *m = *opened = hs_allocate(1, sizeof *m, "the messenger");
    if (!m)
        return HEARSAY_ERROR_SYSTEM;
    m->transport = transport;
    m->listener = listener;
    memcpy(m->secret, secret, sizeof m->secret);
    if (transport->max_message < sizeof(note) || transport->max_receives < INBOX + HS_STREAM_COUNT)
        return hs_fail(HEARSAY_ERROR_SYSTEM,
                       "the provider takes %zu receives of %zu bytes, and Hearsay needs %d of %zu",
                       transport->max_receives, transport->max_message, INBOX + HS_STREAM_COUNT,
                       sizeof(note));
    for (int stream = 0; stream < HS_STREAM_COUNT; stream++)
        m->receives[stream].room = (transport->max_receives - INBOX) / HS_STREAM_COUNT;
    m->receives[NOTE_LANE].room = INBOX;
    m->peers = hs_allocate((size_t)transport->size, sizeof(void *), "the table of ranks");
    if (!m->peers)
        return HEARSAY_ERROR_SYSTEM;
    HS_TRY(hs_memory_region_open(&m->notes, transport, NOTES * sizeof(note)));

    for (int i = 0; i < NOTES; i++) {
        hs_message *request = &m->note_requests[i];
        *request = (hs_message){.sending = i >= INBOX,
                                .peer = -1,
                                .tag = make_tag(m, NOTE_CHANNEL, 0, 0),
                                .buffer = (note *)m->notes.base + i,
                                .region = &m->notes};
        if (request->sending)
            push(&m->free_notes, request);
        else
            expect_note(m, request);
    }
    return HEARSAY_OK;
}

void hs_flow_control_close(hs_flow_control *m)
{
    if (!m)
        return;
    for (int rank = 0; m->peers && rank < m->transport->size; rank++)
        free(m->peers[rank]);
    free(m->peers);
    hs_memory_region_close(&m->notes, m->transport);
    free(m);
}
