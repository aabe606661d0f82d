#include "transport/shm/locks.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"
#include "transport/shm/segment.h"
#include "transport/transport.h"

#include <stdatomic.h>
#include <stdlib.h>

/* `holder` is 0 when the lock is free. Otherwise its high bits are the millisecond at which the
 * lock was taken, and its low bits the holder's rank. */
typedef struct {
    _Alignas(HS_CACHE_LINE) _Atomic uint64_t holder;
} try_lock;

struct hs_shm_locks {
    hs_shm_segment segment;
    try_lock *locks;
    int rank;
};

static uint64_t milliseconds(void)
{
    return (uint64_t)(hs_now() * 1e3) + 1;
}

hearsay_status hs_shm_locks_open(hs_shm_locks **opened, uint64_t job, int rank, int size)
{
    hs_shm_locks *l = *opened = hs_allocate(1, sizeof *l, "the gates");
    if (!l)
        return HEARSAY_ERROR_SYSTEM;
    l->rank = rank;
    HS_TRY(hs_shm_segment_open(&l->segment, "gates", job, size, sizeof(try_lock)));
    l->locks = l->segment.base;
    return HEARSAY_OK;
}

void hs_shm_locks_unlink(const hs_shm_locks *l)
{
    hs_shm_segment_unlink(&l->segment);
}

void hs_shm_locks_close(hs_shm_locks *l)
{
    if (l)
        hs_shm_segment_close(&l->segment);
    free(l);
}

bool hs_shm_locks_try(hs_shm_locks *l, int queue)
{
    if (!l)
        return true;
    uint64_t unlocked = 0, taken = milliseconds() << HS_RANK_BITS | (uint64_t)l->rank;
    return atomic_compare_exchange_strong(&l->locks[queue].holder, &unlocked, taken);
}

void hs_shm_locks_release(hs_shm_locks *l, int queue)
{
    if (l)
        atomic_store_explicit(&l->locks[queue].holder, 0, memory_order_release);
}

int hs_shm_locks_stuck_holder(const hs_shm_locks *l, double seconds)
{
    for (int queue = 0; l && queue < l->segment.size; queue++) {
        uint64_t holder = atomic_load(&l->locks[queue].holder);
        if (holder && (double)milliseconds() - (double)(holder >> HS_RANK_BITS) > seconds * 1e3)
            return (int)(holder % HS_MAX_RANKS);
    }
    return -1;
}
