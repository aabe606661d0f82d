#include "transport/shm/locks.h"

#include "base/clock.h"
#include "transport/transport.h"

#include <stdatomic.h>

/* `holder` is 0 when the lock is free. Otherwise its high bits are the millisecond at which the
 * lock was taken, and its low bits the holder's rank. */
typedef struct {
    _Alignas(HS_CACHE_LINE) _Atomic uint64_t holder;
} try_lock;

static uint64_t milliseconds(void)
{
    return (uint64_t)(hs_now() * 1e3) + 1;
}

hearsay_status hs_shm_locks_open(hs_shm_locks *l, uint64_t job, int rank, int size)
{
    l->rank = rank;
    return hs_shm_segment_open(&l->segment, "gates", job, size, sizeof(try_lock));
}

bool hs_shm_locks_try(hs_shm_locks *l, int queue)
{
    try_lock *locks = l->segment.base;
    if (!locks)
        return true;
    uint64_t unlocked = 0, taken = milliseconds() << HS_RANK_BITS | (uint64_t)l->rank;
    return atomic_compare_exchange_strong(&locks[queue].holder, &unlocked, taken);
}

void hs_shm_locks_release(hs_shm_locks *l, int queue)
{
    try_lock *locks = l->segment.base;
    if (locks)
        atomic_store_explicit(&locks[queue].holder, 0, memory_order_release);
}

int hs_shm_locks_stuck_holder(const hs_shm_locks *l, double seconds)
{
    try_lock *locks = l->segment.base;
    for (int queue = 0; locks && queue < l->segment.size; queue++) {
        uint64_t holder = atomic_load(&locks[queue].holder);
        if (holder && (double)milliseconds() - (double)(holder >> HS_RANK_BITS) > seconds * 1e3)
            return (int)(holder % HS_MAX_RANKS);
    }
    return -1;
}
