#include "runtime/engine/async_exchange.h"

static bool take(hs_async_exchange *s, hs_holder taker)
{
    hs_holder nobody = HS_HELD_BY_NOBODY;
    return atomic_compare_exchange_strong(&s->holder, &nobody, taker);
}

void hs_async_exchange_reset(hs_async_exchange *s)
{
    if (s->is_running)
        atomic_store(&s->holder, HS_HELD_BY_NOBODY);
    s->is_open = s->is_running = false;
    atomic_store(&s->wish, -1);
}

bool hs_async_exchange_is_busy(const hs_async_exchange *s, const hs_epoch *e)
{
    return !hs_pairing_is_free(hs_control_plane_pairing(e->control)) ||
           (s->is_open && !atomic_load(&s->is_wanted) && atomic_load(&s->wish) >= 0);
}

hearsay_status hs_async_exchange_step(hs_async_exchange *s, hs_epoch *e, hs_counters counters)
{
    hs_pairing *pairing = hs_control_plane_pairing(e->control);
    hs_stream *stream = e->streams[HS_ROUND_STREAM];
    if (s->is_running && !hs_stream_is_running(stream)) {
        pairing->partner = -1;
        s->counters = counters;
        s->is_running = false;
        atomic_store(&s->has_swapped, true);
        atomic_store(&s->holder, HS_HELD_BY_NOBODY);
    }
    bool willing = s->is_open && !atomic_load(&s->is_wanted);
    hs_pairing_reply(pairing, willing);
    int wish = willing && hs_pairing_is_free(pairing) ? atomic_exchange(&s->wish, -1) : -1;
    if (wish >= 0)
        hs_pairing_request(pairing, wish);
    if (pairing->partner < 0 || s->is_running || !take(s, HS_HELD_BY_ENGINE))
        return HEARSAY_OK;
    s->is_running = true;
    s->job.senders = s->job.receivers = &pairing->partner;
    return hs_stream_start(stream, &s->job);
}

bool hs_async_exchange_hold(hs_async_exchange *s)
{
    bool holds = take(s, HS_HELD_BY_CALLER);
    atomic_store(&s->is_wanted, !holds);
    if (holds)
        atomic_store(&s->has_swapped, false);
    return holds;
}

void hs_async_exchange_release(hs_async_exchange *s, int wish)
{
    if (wish >= 0)
        atomic_store(&s->wish, wish);
    atomic_store(&s->holder, HS_HELD_BY_NOBODY);
}
