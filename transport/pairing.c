#include "transport/pairing.h"

#include "base/memory.h"

#include <stdlib.h>

typedef struct hs_pairing_requester {
    int rank;
    int64_t request, answer;
} requester;

void hs_pairing_close(hs_pairing *p)
{
    free(p->requesters);
}

static requester *find(const hs_pairing *p, int rank)
{
    for (size_t i = 0; i < p->count; i++)
        if (p->requesters[i].rank == rank)
            return &p->requesters[i];
    return NULL;
}

static requester *add(hs_pairing *p, int rank)
{
    if (hs_grow(&p->requesters, p->count, sizeof(requester), "the pairing") < 0)
        return NULL;
    p->requesters[p->count] = (requester){rank};
    return &p->requesters[p->count++];
}

hs_pairing_message hs_pairing_write(const hs_pairing *p, int peer)
{
    const requester *r = find(p, peer);
    return (hs_pairing_message){p->target == peer ? p->requests : 0, r ? r->answer : 0,
                                p->liveness};
}

bool hs_pairing_read(hs_pairing *p, int peer, hs_pairing_message message)
{
    if (p->target == peer && (message.answer == p->requests || message.answer == -p->requests)) {
        p->partner = message.answer > 0 ? peer : -1;
        p->target = -1;
    }
    if (message.liveness > p->liveness && message.liveness < INT64_MAX / 2)
        p->liveness = message.liveness;
    if (message.request <= 0 || peer == p->rank)
        return true;
    requester *r = find(p, peer);
    r = r ? r : add(p, peer);
    if (r && message.request > r->request) {
        r->request = message.request;
        p->has_unanswered = true;
    }
    return r != NULL;
}

bool hs_pairing_is_free(const hs_pairing *p)
{
    return p->target < 0 && p->partner < 0;
}

void hs_pairing_request(hs_pairing *p, int peer)
{
    p->requests++;
    p->liveness++;
    p->target = peer;
    hs_flow_control_notify(p->flow_control, peer);
}

/* The scan starts after the requester that was last accepted, so that a popular rank starves none
 * of its requesters. */
void hs_pairing_reply(hs_pairing *p, bool willing)
{
    if (!p->has_unanswered)
        return;
    p->has_unanswered = false;
    for (size_t i = p->next, end = i + p->count; i < end; i++) {
        requester *r = &p->requesters[i % p->count];
        if (llabs(r->answer) == r->request)
            continue;
        bool accepts = willing && hs_pairing_is_free(p);
        if (willing && !accepts && (p->target < 0 || r->rank < p->rank)) {
            p->has_unanswered = true;
            continue;
        }
        r->answer = accepts ? r->request : -r->request;
        hs_flow_control_notify(p->flow_control, r->rank);
        if (accepts) {
            p->partner = r->rank;
            p->next = (i + 1) % p->count;
        }
    }
}
