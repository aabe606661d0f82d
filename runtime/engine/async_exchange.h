/* Swaps: exchanges with one other rank at a time, which the engine makes behind its caller's back.
 *
 * The vector is the engine's during a swap, and the caller may hold it between two. That takes no
 * lock, so the caller waits for nobody: if a swap is under way, it tries again at a later step.
 */
#pragma once

#include "runtime/engine/engine.h"

typedef enum { HS_HELD_BY_NOBODY, HS_HELD_BY_CALLER, HS_HELD_BY_ENGINE } hs_holder;

typedef struct {
    _Atomic hs_holder holder;
    atomic_bool is_wanted;   /* the caller came in vain, so no further swap is taken on */
    atomic_bool has_swapped; /* since the caller last held the vector */
    atomic_int wish;         /* the rank to ask, or -1 */
    hs_counters counters;    /* after the latest swap; they go with the vector */

    /* The rest is under the engine's lock. */
    bool is_open, is_running;
    hs_collective job;
} hs_async_exchange;

/* Closes it, and forgets the swap under way. */
void hs_async_exchange_reset(hs_async_exchange *);

/* Whether an ask or a swap is under way, or about to be. */
bool hs_async_exchange_is_busy(const hs_async_exchange *, const hs_epoch *);

/* Ends a swap that is over, answers, asks and begins. `costs` are the engine's totals. */
hearsay_status hs_async_exchange_step(hs_async_exchange *, hs_epoch *, hs_counters counters);

bool hs_async_exchange_hold(hs_async_exchange *);
void hs_async_exchange_release(hs_async_exchange *, int wish);
