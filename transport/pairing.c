#include "transport/pairing.h"

#include <stdlib.h>

typedef struct hs_pairing_requester {
    int rank;
    int64_t ask, answer;
} suitor;

hs_pairing hs_pairing_for(hs_flow_control *flow_control, int rank)
{
    return (hs_pairing){flow_control, rank, .asked = -1, .partner = -1};
}

void hs_pairing_close(hs_pairing *p)
{
    free(p->suitors);
}

static suitor *find(const hs_pairing *p, int rank)
{
    for (size_t i = 0; i < p->count; i++)
        if (p->suitors[i].rank == rank)
            return &p->suitors[i];
    return NULL;
}

static suitor *add(hs_pairing *p, int rank)
{
    if (p->count == p->room) {
        suitor *larger = realloc(p->suitors, (2 * p->room + 4) * sizeof *larger);
        if (!larger)
            return NULL;
        p->suitors = larger;
        p->room = 2 * p->room + 4;
    }
    p->suitors[p->count] = (suitor){rank};
    return &p->suitors[p->count++];
}

hs_pairing_message hs_pairing_write(const hs_pairing *p, int peer)
{
    const suitor *s = find(p, peer);
    return (hs_pairing_message){p->asked == peer ? p->asks : 0, s ? s->answer : 0, p->liveness};
}

bool hs_pairing_read(hs_pairing *p, int peer, hs_pairing_message heard)
{
    if (p->asked == peer && (heard.answer == p->asks || heard.answer == -p->asks)) {
        p->partner = heard.answer > 0 ? peer : -1;
        p->asked = -1;
    }
    if (heard.liveness > p->liveness && heard.liveness < INT64_MAX / 2)
        p->liveness = heard.liveness;
    if (heard.ask <= 0 || peer == p->rank)
        return true;
    suitor *s = find(p, peer);
    s = s ? s : add(p, peer);
    if (s && heard.ask > s->ask) {
        s->ask = heard.ask;
        p->has_unanswered = true;
    }
    return s != NULL;
}

bool hs_pairing_is_free(const hs_pairing *p)
{
    return p->asked < 0 && p->partner < 0;
}

void hs_pairing_request(hs_pairing *p, int peer)
{
    p->asks++;
    p->liveness++;
    p->asked = peer;
    hs_flow_control_notify(p->flow_control, peer);
}

/* It starts after the last to get a yes, so that a hub starves none. */
void hs_pairing_reply(hs_pairing *p, bool willing)
{
    if (!p->has_unanswered)
        return;
    p->has_unanswered = false;
    for (size_t i = p->turn, end = i + p->count; i < end; i++) {
        suitor *s = &p->suitors[i % p->count];
        if (llabs(s->answer) == s->ask)
            continue;
        bool agrees = willing && hs_pairing_is_free(p);
        if (willing && !agrees && (p->asked < 0 || s->rank < p->rank)) {
            p->has_unanswered = true;
            continue;
        }
        s->answer = agrees ? s->ask : -s->ask;
        hs_flow_control_notify(p->flow_control, s->rank);
        if (agrees) {
            p->partner = s->rank;
            p->turn = (i + 1) % p->count;
        }
    }
}
