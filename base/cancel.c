#include "base/cancel.h"

_Static_assert(ATOMIC_BOOL_LOCK_FREE == 2 && ATOMIC_INT_LOCK_FREE == 2,
               "a signal handler may use only atomics that take no lock");

static atomic_uint requests_to_all;
static _Thread_local const hs_cancel *bound;

void hs_cancel_request(hs_cancel *c)
{
    if (c)
        atomic_store(&c->is_requested, true);
    else
        atomic_fetch_add(&requests_to_all, 1);
}

void hs_cancel_begin_opening(hs_cancel *c)
{
    c->earlier_requests = atomic_load(&requests_to_all);
    atomic_store(&c->is_opening, true);
}

/* The count is read after `is_opening` is cleared here, and before it is tested below. So a request
 * that another thread has acted on is never forgotten. */
void hs_cancel_end_opening(hs_cancel *c)
{
    atomic_store(&c->is_opening, false);
    if (atomic_load(&requests_to_all) != c->earlier_requests)
        hs_cancel_request(c);
}

bool hs_cancel_is_requested(const hs_cancel *c)
{
    return c &&
           (atomic_load(&c->is_requested) ||
            (atomic_load(&requests_to_all) != c->earlier_requests && atomic_load(&c->is_opening)));
}

void hs_cancel_bind_thread(const hs_cancel *c)
{
    bound = c;
}

bool hs_thread_is_cancelled(void)
{
    return hs_cancel_is_requested(bound);
}
