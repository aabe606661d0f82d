#include "transport/membership/heartbeat.h"

#include "base/memory.h"

#include <math.h>

int hs_control_plane_neighbours(int rank, int size, int neighbours[HS_CONTROL_DEGREE])
{
    int candidates[] = {(rank + 1) % size, (rank + size - 1) % size, (rank - 1) / 2, 2 * rank + 1,
                        2 * rank + 2};
    int degree = 0;
    for (size_t i = 0; i < HS_COUNT(candidates); i++) {
        bool skip = candidates[i] == rank || candidates[i] >= size;
        for (int j = 0; j < degree; j++)
            skip |= neighbours[j] == candidates[i];
        if (!skip)
            neighbours[degree++] = candidates[i];
    }
    return degree;
}

hs_heartbeat hs_heartbeat_make(hs_flow_control *flow_control, hs_transport *t, double interval,
                               double peer_timeout)
{
    double now = t->now(t);
    hs_heartbeat h = {flow_control, interval, peer_timeout, {now, now}, .awaited = {-1}};
    int neighbours[HS_CONTROL_DEGREE];
    h.degree = hs_control_plane_neighbours(t->rank, t->size, neighbours);
    for (int i = 0; i < h.degree; i++)
        h.neighbours[i] = (hs_contact){neighbours[i], now};

    /* Rounding to the nearest makes the offsets symmetric, since the divisor is odd or the size. */
    h.witness_count = t->size - 1 < HS_MAX_WITNESSES ? t->size - 1 : HS_MAX_WITNESSES;
    for (int i = 0; i < h.witness_count; i++) {
        int offset = (int)lround((i + 1.0) * t->size / (h.witness_count + 1));
        h.witnesses[i] = (hs_contact){(t->rank + offset) % t->size, -INFINITY};
    }
    return h;
}

void hs_heartbeat_send(const hs_heartbeat *h)
{
    for (int i = 0; i < h->degree; i++)
        hs_flow_control_notify(h->flow_control, h->neighbours[i].rank);
}

bool hs_heartbeat_poll(hs_heartbeat *h, double time)
{
    hs_awake_clock_advance(&h->clock, time, h->peer_timeout);
    if (time < h->next_beat)
        return false;
    h->next_beat = time + h->interval;
    hs_heartbeat_send(h);
    for (int i = 0; h->clock.now < h->tests_until && i < h->witness_count; i++)
        hs_flow_control_notify(h->flow_control, h->witnesses[i].rank);
    return true;
}

static int record(const hs_heartbeat *h, hs_contact *contacts, int count, int peer)
{
    for (int i = 0; i < count; i++) {
        if (contacts[i].rank == peer) {
            contacts[i].heard_at = h->clock.now;
            return i;
        }
    }
    return -1;
}

int hs_heartbeat_receive(hs_heartbeat *h, int peer)
{
    record(h, &h->awaited, 1, peer);
    if (h->clock.now < h->tests_until)
        record(h, h->witnesses, h->witness_count, peer);
    return record(h, h->neighbours, h->degree, peer);
}

static bool is_silent(const hs_heartbeat *h, const hs_contact *contact)
{
    return h->clock.now - contact->heard_at > hs_heartbeat_silence(h);
}

const hs_contact *hs_heartbeat_most_silent(const hs_heartbeat *h)
{
    const hs_contact *most = h->awaited.rank >= 0 ? &h->awaited : NULL;
    for (const hs_contact *c = h->neighbours; c < h->neighbours + h->degree; c++)
        if (!most || c->heard_at < most->heard_at)
            most = c;
    return most && is_silent(h, most) ? most : NULL;
}

bool hs_heartbeat_hears_majority(const hs_heartbeat *h)
{
    int heard = 1;
    for (int i = 0; i < h->witness_count; i++)
        heard += !is_silent(h, &h->witnesses[i]);
    return 2 * heard > 1 + h->witness_count;
}
