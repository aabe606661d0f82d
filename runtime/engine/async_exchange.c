#include "runtime/engine/async_exchange.h"

static bool try_hold(hs_async_exchange *x, hs_holder holder)
{
    hs_holder nobody = HS_HELD_BY_NOBODY;
    return atomic_compare_exchange_strong(&x->holder, &nobody, holder);
}

void hs_async_exchange_reset(hs_async_exchange *x)
{
    if (x->is_running)
        atomic_store(&x->holder, HS_HELD_BY_NOBODY);
    x->is_open = x->is_running = false;
    atomic_store(&x->target, -1);
}

bool hs_async_exchange_is_busy(const hs_async_exchange *x, const hs_epoch *e)
{
    return !hs_pairing_is_free(&e->control.pairing) ||
           (x->is_open && !atomic_load(&x->hold_wanted) && atomic_load(&x->target) >= 0);
}

hearsay_status hs_async_exchange_step(hs_async_exchange *x, hs_epoch *e,
                                      const hs_counters *counters)
{
    hs_pairing *pairing = &e->control.pairing;
    hs_stream *stream = e->streams[HS_ROUND_STREAM];
    if (x->is_running && !hs_stream_is_running(stream)) {
        pairing->partner = -1;
        x->counters = *counters;
        x->is_running = false;
        atomic_store(&x->has_swapped, true);
        atomic_store(&x->holder, HS_HELD_BY_NOBODY);
    }
    bool willing = x->is_open && !atomic_load(&x->hold_wanted);
    hs_pairing_reply(pairing, willing);
    int target = willing && hs_pairing_is_free(pairing) ? atomic_exchange(&x->target, -1) : -1;
    if (target >= 0)
        hs_pairing_request(pairing, target);
    if (pairing->partner < 0 || x->is_running || !try_hold(x, HS_HELD_BY_ENGINE))
        return HEARSAY_OK;
    x->is_running = true;
    x->exchange.senders = x->exchange.receivers = &pairing->partner;
    return hs_stream_start(stream, &x->exchange);
}

bool hs_async_exchange_hold(hs_async_exchange *x)
{
    bool holds = try_hold(x, HS_HELD_BY_CALLER);
    atomic_store(&x->hold_wanted, !holds);
    if (holds)
        atomic_store(&x->has_swapped, false);
    return holds;
}

void hs_async_exchange_release(hs_async_exchange *x, int target)
{
    if (target >= 0)
        atomic_store(&x->target, target);
    atomic_store(&x->holder, HS_HELD_BY_NOBODY);
}
