#include "transport/membership/heartbeat.h"

void hs_heartbeat_send(const hs_heartbeat *h)
{
    for (int i = 0; i < h->degree; i++)
        hs_flow_control_notify(h->flow_control, h->neighbours[i]);
}

bool hs_heartbeat_poll(hs_heartbeat *h, double now)
{
    /* A long gap between polls means that this rank was frozen, as in a suspended job. The
     * neighbours' silence during the gap proves nothing. */
    if (now - h->now > h->timeout / 4)
        for (int i = 0; i < h->degree; i++)
            h->heard_at[i] += now - h->now;
    h->now = now;
    if (now < h->next_beat)
        return false;
    h->next_beat = now + h->interval;
    hs_heartbeat_send(h);
    return true;
}

int hs_heartbeat_receive(hs_heartbeat *h, int peer)
{
    for (int i = 0; i < h->degree; i++) {
        if (h->neighbours[i] == peer) {
            h->heard_at[i] = h->now;
            return i;
        }
    }
    return -1;
}

int hs_heartbeat_failed_rank(const hs_heartbeat *h, hs_transport *t)
{
    for (int i = 0; i < h->degree; i++) {
        if (h->now - h->heard_at[i] > h->timeout) {
            /* A rank that died holding a lock of a shared transport can silence live ranks. The
             * fault is then the lock holder's. */
            int holder = t->stuck_lock_holder ? t->stuck_lock_holder(t, h->timeout / 2) : -1;
            return holder >= 0 ? holder : h->neighbours[i];
        }
    }
    return -1;
}
