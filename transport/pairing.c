#include "transport/pairing.h"

#include <stdlib.h>

typedef struct hs_suitor {
    int rank;
    int64_t ask, answer;
} suitor;

hs_pairing hs_pairing_for(hs_messenger *messenger, int rank)
{
    return (hs_pairing){messenger, rank, .asked = -1, .partner = -1};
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

hs_proposal hs_write_proposal(const hs_pairing *p, int peer)
{
    const suitor *s = find(p, peer);
    return (hs_proposal){p->asked == peer ? p->asks : 0, s ? s->answer : 0, p->pulse};
}

bool hs_read_proposal(hs_pairing *p, int peer, hs_proposal heard)
{
    if (p->asked == peer && (heard.answer == p->asks || heard.answer == -p->asks)) {
        p->partner = heard.answer > 0 ? peer : -1;
        p->asked = -1;
    }
    if (heard.pulse > p->pulse && heard.pulse < INT64_MAX / 2)
        p->pulse = heard.pulse;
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

bool hs_is_free(const hs_pairing *p)
{
    return p->asked < 0 && p->partner < 0;
}

void hs_ask(hs_pairing *p, int peer)
{
    p->asks++;
    p->pulse++;
    p->asked = peer;
    hs_notify(p->messenger, peer);
}

/* It starts after the last to get a yes, so that a hub starves none. */
void hs_answer(hs_pairing *p, bool willing)
{
    if (!p->has_unanswered)
        return;
    p->has_unanswered = false;
    for (size_t i = p->turn, end = i + p->count; i < end; i++) {
        suitor *s = &p->suitors[i % p->count];
        if (llabs(s->answer) == s->ask)
            continue;
        bool agrees = willing && hs_is_free(p);
        if (willing && !agrees && (p->asked < 0 || s->rank < p->rank)) {
            p->has_unanswered = true;
            continue;
        }
        s->answer = agrees ? s->ask : -s->ask;
        hs_notify(p->messenger, s->rank);
        if (agrees) {
            p->partner = s->rank;
            p->turn = (i + 1) % p->count;
        }
    }
}
