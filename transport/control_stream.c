#include "transport/control_stream.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* A stretch of a stream of letters. Each is its length, in 8 bytes, and is padded to 8. */
typedef struct {
    char *data;
    size_t first, end, room;
    uint64_t total; /* bytes ever added */
} queue;

typedef struct hs_control_stream_peer {
    int rank;
    queue in, out;    /* until they are read; until they are known to have arrived */
    uint64_t written; /* of `out`, into some note */
    bool is_unread, is_unsent;
    struct hs_control_stream_peer *next_unread, *next_unsent;
} mailbox;

typedef struct {
    uint64_t at;       /* in the stream, of the bytes that follow */
    uint64_t received; /* of the addressee's stream */
    uint64_t has_more; /* and so needs a note in return */
} envelope;

static size_t length_of(const queue *q)
{
    return q->end - q->first;
}

static char *extend(queue *q, size_t bytes)
{
    if (q->first > 0 && q->first >= length_of(q) && q->end + bytes > q->room) {
        size_t spent = q->first / 8 * 8;
        memmove(q->data, q->data + spent, q->end - spent);
        q->first -= spent;
        q->end -= spent;
    }
    if (q->end + bytes > q->room) {
        size_t room = hs_max(1024, 2 * (q->end + bytes));
        char *larger = realloc(q->data, room);
        if (!larger) {
            hs_set_error("out of memory for the mail between ranks");
            return NULL;
        }
        q->data = larger;
        q->room = room;
    }
    q->total += bytes;
    q->end += bytes;
    return q->data + q->end - bytes;
}

static mailbox *box_of(hs_control_stream *m, int rank)
{
    if (!m->boxes)
        m->boxes = hs_allocate((size_t)m->size, sizeof(void *), "the table of ranks");
    if (m->boxes && !m->boxes[rank])
        m->boxes[rank] = hs_allocate(1, sizeof(mailbox), "the mail between ranks");
    if (!m->boxes || !m->boxes[rank])
        return NULL;
    m->boxes[rank]->rank = rank;
    return m->boxes[rank];
}

static void mark_unread(hs_control_stream *m, mailbox *box)
{
    if (box->is_unread)
        return;
    box->is_unread = true;
    box->next_unread = m->unread;
    m->unread = box;
}

static void notify(hs_control_stream *m, mailbox *box)
{
    hs_flow_control_notify(m->flow_control, box->rank);
    if (box->is_unsent)
        return;
    box->is_unsent = true;
    box->next_unsent = m->unsent;
    m->unsent = box;
}

void *hs_control_stream_send(hs_control_stream *m, int to, size_t bytes)
{
    uint64_t length = bytes;
    size_t whole = sizeof length + hs_round_up(bytes, 8);
    mailbox *box = box_of(m, to);
    char *record = box ? extend(to == m->rank ? &box->in : &box->out, whole) : NULL;
    if (!record)
        return NULL;
    (to == m->rank ? mark_unread : notify)(m, box);
    memset(record, 0, whole);
    memcpy(record, &length, sizeof length);
    return record + sizeof length;
}

bool hs_control_stream_next(hs_control_stream *m, hs_control_record *record)
{
    for (; m->unread; m->unread->is_unread = false, m->unread = m->unread->next_unread) {
        queue *q = &m->unread->in;
        uint64_t length;
        if (length_of(q) < sizeof length)
            continue;
        memcpy(&length, q->data + q->first, sizeof length);
        if (length > (length_of(q) - sizeof length) / 8 * 8)
            continue;
        *record = (hs_control_record){q->data + q->first + sizeof length, length, m->unread->rank};
        q->first += sizeof length + hs_round_up(length, 8);
        return true;
    }
    return false;
}

bool hs_control_stream_has_unsent(hs_control_stream *m)
{
    for (; m->unsent; m->unsent->is_unsent = false, m->unsent = m->unsent->next_unsent)
        if (m->unsent->written < m->unsent->out.total ||
            !hs_flow_control_is_notified(m->flow_control, m->unsent->rank))
            return true;
    return false;
}

size_t hs_control_stream_write(hs_control_stream *m, int to, char *out, size_t room)
{
    mailbox *box = m->boxes ? m->boxes[to] : NULL;
    if (!box)
        return 0;
    size_t waiting = length_of(&box->out), bytes = hs_min(waiting, room - sizeof(envelope));
    envelope e = {box->out.total - waiting, box->in.total, bytes < waiting};
    memcpy(out, &e, sizeof e);
    if (bytes > 0)
        memcpy(out + sizeof e, box->out.data + box->out.first, bytes);
    box->written = e.at + bytes;
    return sizeof e + bytes;
}

hearsay_status hs_control_stream_read(hs_control_stream *m, int from, const char *in, size_t bytes)
{
    envelope e;
    if (bytes < sizeof e)
        return HEARSAY_OK;
    mailbox *box = box_of(m, from);
    if (!box)
        return HEARSAY_ERROR_SYSTEM;
    memcpy(&e, in, sizeof e);
    uint64_t arrived = e.received - (box->out.total - length_of(&box->out));
    bool frees_room = arrived > 0 && arrived <= length_of(&box->out);
    if (frees_room)
        box->out.first += arrived;
    if (e.has_more || (frees_room && box->written < box->out.total))
        notify(m, box);

    uint64_t known = box->in.total - e.at;
    if (known >= bytes - sizeof e)
        return HEARSAY_OK;
    char *to = extend(&box->in, bytes - sizeof e - known);
    if (!to)
        return HEARSAY_ERROR_SYSTEM;
    memcpy(to, in + sizeof e + known, bytes - sizeof e - known);
    mark_unread(m, box);
    return HEARSAY_OK;
}

void hs_control_stream_close(hs_control_stream *m)
{
    for (int rank = 0; m->boxes && rank < m->size; rank++) {
        if (m->boxes[rank]) {
            free(m->boxes[rank]->in.data);
            free(m->boxes[rank]->out.data);
        }
        free(m->boxes[rank]);
    }
    free(m->boxes);
}
