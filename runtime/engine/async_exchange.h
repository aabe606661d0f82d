/* Swaps: asynchronous exchanges of a buffer with one other rank at a time, which the engine runs
 * while its caller computes. transport/pairing.h finds the partner.
 *
 * The engine holds the buffer during a swap, and the caller may hold it between two swaps. A hold
 * takes no lock and never waits: if a swap is under way, the caller tries again at a later step. */
#pragma once

#include "runtime/engine/engine.h"

typedef enum { HS_HELD_BY_NOBODY, HS_HELD_BY_CALLER, HS_HELD_BY_ENGINE } hs_holder;

typedef struct {
    _Atomic hs_holder holder;
    atomic_bool hold_wanted; /* a hold has failed, so no further swap is accepted */
    atomic_bool has_swapped; /* since the caller last held the buffer */
    atomic_int target;       /* the dense rank to ask for a swap, or -1 */
    hs_counters counters;    /* as of the latest swap; only the holder touches them */

    /* The rest is under the engine's lock. */
    bool is_open, is_running;
    hs_collective exchange;
} hs_async_exchange;

/* Accepts no more swaps, and forgets the swap under way. */
void hs_async_exchange_reset(hs_async_exchange *);

/* Whether a pairing request or a swap is under way or about to be. */
bool hs_async_exchange_is_busy(const hs_async_exchange *, const hs_epoch *);

/* Ends a finished swap, answers pairing requests, sends this rank's own, and starts an agreed swap.
 * `counters` are the totals of the engine, and may be NULL unless a swap is running. */
hearsay_status hs_async_exchange_step(hs_async_exchange *, hs_epoch *, const hs_counters *counters);

/* The caller's side: see hs_engine_hold_swaps. */
bool hs_async_exchange_hold(hs_async_exchange *);
void hs_async_exchange_release(hs_async_exchange *, int target);
