#include "transport/shm/locks.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"
#include "transport/shm/segment.h"
#include "transport/transport.h"

#include <stdatomic.h>
#include <stdlib.h>

/* 0 when open; else the millisecond at which it was taken, above the holder's rank. */
typedef struct {
    _Alignas(HS_CACHE_LINE) _Atomic uint64_t holder;
} gate;

struct hs_shm_locks {
    hs_shm_segment board;
    gate *gates;
    int rank;
};

static uint64_t milliseconds(void)
{
    return (uint64_t)(hs_now() * 1e3) + 1;
}

hearsay_status hs_shm_locks_open(hs_shm_locks **opened, uint64_t job, int rank, int size)
{
    hs_shm_locks *g = *opened = hs_allocate(1, sizeof *g, "the gates");
    if (!g)
        return HEARSAY_ERROR_SYSTEM;
    g->rank = rank;
    HS_TRY(hs_shm_segment_open(&g->board, "gates", job, size, sizeof(gate)));
    g->gates = g->board.parts;
    return HEARSAY_OK;
}

void hs_shm_locks_unlink(const hs_shm_locks *g)
{
    hs_shm_segment_unlink(&g->board);
}

void hs_shm_locks_close(hs_shm_locks *g)
{
    if (g)
        hs_shm_segment_close(&g->board);
    free(g);
}

bool hs_shm_locks_try(hs_shm_locks *g, int queue)
{
    if (!g)
        return true;
    uint64_t open = 0, taken = milliseconds() << HS_RANK_BITS | (uint64_t)g->rank;
    return atomic_compare_exchange_strong(&g->gates[queue].holder, &open, taken);
}

void hs_shm_locks_release(hs_shm_locks *g, int queue)
{
    if (g)
        atomic_store_explicit(&g->gates[queue].holder, 0, memory_order_release);
}

int hs_shm_locks_stuck_holder(const hs_shm_locks *g, double seconds)
{
    for (int queue = 0; g && queue < g->board.size; queue++) {
        uint64_t holder = atomic_load(&g->gates[queue].holder);
        if (holder && (double)milliseconds() - (double)(holder >> HS_RANK_BITS) > seconds * 1e3)
            return (int)(holder % HS_MAX_RANKS);
    }
    return -1;
}
