#include "transport/bootstrap/probe.h"

#include "base/memory.h"
#include "transport/membership/control_plane.h"

#include <stdlib.h>

static hearsay_status prepare(hs_probe *g, uint64_t secret, const int *ranks, int peers)
{
    int rank = g->transport->rank;
    g->requests = hs_allocate(2 * (size_t)peers, sizeof *g->requests, "greetings");
    if (!g->requests)
        return HEARSAY_ERROR_SYSTEM;
    HS_TRY(hs_memory_region_open(&g->words, g->transport, 2 * (size_t)peers * sizeof secret));
    for (g->count = 0; g->count < 2 * peers; g->count++) {
        bool sending = g->count >= peers;
        int peer = ranks[g->count % peers];
        /* Inverting the secret keeps these tags apart from every one of the messenger's. */
        uint64_t tag = ~secret ^ (uint64_t)(sending ? rank : peer);
        g->requests[g->count] = (hs_message){.sending = sending,
                                             .peer = peer,
                                             .tag = tag & HS_TAG_MASK,
                                             .buffer = (uint64_t *)g->words.base + g->count,
                                             .length = sizeof secret,
                                             .region = &g->words,
                                             .pending = true};
    }
    return HEARSAY_OK;
}

/* A request points at itself while the transport has it. Returns one that is not done, if any. */
static const hs_message *advance(hs_probe *g)
{
    hs_transport *t = g->transport;
    hs_message *done[16];
    for (int i = t->poll(t, done, HS_COUNT(done)) - 1; i >= 0; i--)
        done[i]->pending = done[i]->error != NULL;
    const hs_message *open = NULL;
    for (hs_message *r = g->requests; r < g->requests + g->count; r++) {
        /* The lower rank speaks first, so that two never dial each other at once. */
        bool waits = r->sending && r->peer < t->rank && r[-g->count / 2].pending;
        if (!r->next && !waits && t->post(t, r) != HS_BUSY)
            r->next = r;
        if (r->pending && (!open || r->error))
            open = r;
    }
    return open;
}

hearsay_status hs_probe_run(hs_probe *g, hs_transport *t, uint64_t secret, const bool *these,
                            double seconds)
{
    *g = (hs_probe){.transport = t};
    int *ranks =
        hs_allocate(hs_max((size_t)t->size, HS_CONTROL_DEGREE), sizeof *ranks, "greetings");
    if (!ranks)
        return HEARSAY_ERROR_SYSTEM;
    int peers = these ? 0 : hs_control_plane_neighbours(t->rank, t->size, ranks);
    for (int rank = 0; these && rank < t->size; rank++)
        if (these[rank] && rank != t->rank)
            ranks[peers++] = rank;
    hearsay_status status = prepare(g, secret, ranks, peers);
    free(ranks);
    HS_TRY(status);
    double began = t->now(t);
    for (const hs_message *open = advance(g); open; open = advance(g)) {
        double waited = t->now(t) - began;
        if (open->error || waited > seconds)
            return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot reach rank %d: %s", open->peer,
                           open->error ? open->error : "no answer");
        t->wait(t, 1e-3, waited);
    }
    return HEARSAY_OK;
}

void hs_probe_progress(void *greeting)
{
    advance(greeting);
}

void hs_probe_close(hs_probe *g)
{
    hs_memory_region_close(&g->words, g->transport);
    free(g->requests);
    *g = (hs_probe){0};
}
