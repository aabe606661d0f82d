#include "transport/bootstrap/probe.h"

#include "base/cancel.h"
#include "base/memory.h"
#include "transport/membership/control_plane.h"

#include <stdlib.h>

static hearsay_status prepare(hs_probe *p, uint64_t secret, const int *ranks, int peers)
{
    int rank = p->transport->rank;
    HS_TRY(HS_ALLOCATE(p->messages, 2 * (size_t)peers, "greetings"));
    HS_TRY(hs_memory_region_open(&p->buffers, p->transport, 2 * (size_t)peers * sizeof secret));
    for (p->count = 0; p->count < 2 * peers; p->count++) {
        bool sending = p->count >= peers;
        int peer = ranks[p->count % peers];
        /* Inverting the secret keeps these tags apart from all of flow control's. */
        uint64_t tag = ~secret ^ (uint64_t)(sending ? rank : peer);
        p->messages[p->count] = (hs_message){.sending = sending,
                                             .peer = peer,
                                             .tag = tag & HS_TAG_MASK,
                                             .buffer = (uint64_t *)p->buffers.base + p->count,
                                             .length = sizeof secret,
                                             .region = &p->buffers,
                                             .pending = true};
    }
    return HEARSAY_OK;
}

/* Polls and posts. Returns a message that is unfinished, a failed one by preference, or NULL. A
 * message that has been posted is marked by pointing its `next` at itself. */
static const hs_message *advance(hs_probe *p)
{
    hs_transport *t = p->transport;
    hs_message *done[16];
    for (int i = t->poll(t, done, HS_COUNT(done)) - 1; i >= 0; i--)
        done[i]->pending = done[i]->error != NULL;
    const hs_message *unfinished = NULL;
    for (hs_message *m = p->messages; m < p->messages + p->count; m++) {
        /* The lower rank sends first, so that two ranks never connect to each other at once. */
        bool waits = m->sending && m->peer < t->rank && m[-p->count / 2].pending;
        if (!m->next && !waits && t->post(t, m) != HS_BUSY)
            m->next = m;
        if (m->pending && (!unfinished || m->error))
            unfinished = m;
    }
    return unfinished;
}

hearsay_status hs_probe_run(hs_probe *p, hs_transport *t, uint64_t secret, const bool *selected,
                            double seconds)
{
    *p = (hs_probe){.transport = t};
    int *ranks;
    HS_TRY(HS_ALLOCATE(ranks, hs_max((size_t)t->size, HS_CONTROL_DEGREE), "greetings"));
    int peers = selected ? 0 : hs_control_plane_neighbours(t->rank, t->size, ranks);
    for (int rank = 0; selected && rank < t->size; rank++)
        if (selected[rank] && rank != t->rank)
            ranks[peers++] = rank;
    hearsay_status status = prepare(p, secret, ranks, peers);
    free(ranks);
    HS_TRY(status);
    double began = t->now(t);
    for (const hs_message *unfinished = advance(p); unfinished; unfinished = advance(p)) {
        double waited = t->now(t) - began;
        if (unfinished->error || waited > seconds || hs_thread_is_cancelled())
            return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot reach rank %d: %s", unfinished->peer,
                           unfinished->error ? unfinished->error : "no answer");
        t->wait(t, 1e-3, waited);
    }
    return HEARSAY_OK;
}

void hs_probe_progress(void *probe)
{
    advance(probe);
}

void hs_probe_close(hs_probe *p)
{
    hs_memory_region_close(&p->buffers, p->transport);
    free(p->messages);
    *p = (hs_probe){0};
}
