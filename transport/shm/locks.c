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

struct hs_gates {
    hs_board board;
    gate *gates;
    int rank;
};

static uint64_t milliseconds(void)
{
    return (uint64_t)(hs_now() * 1e3) + 1;
}

hearsay_status hs_gates_open(hs_gates **opened, uint64_t job, int rank, int size)
{
    hs_gates *g = *opened = hs_allocate(1, sizeof *g, "the gates");
    if (!g)
        return HEARSAY_ERROR_SYSTEM;
    g->rank = rank;
    HS_TRY(hs_board_open(&g->board, "gates", job, size, sizeof(gate)));
    g->gates = g->board.parts;
    return HEARSAY_OK;
}

void hs_gates_unlink(const hs_gates *g)
{
    hs_board_unlink(&g->board);
}

void hs_gates_close(hs_gates *g)
{
    if (g)
        hs_board_close(&g->board);
    free(g);
}

bool hs_gate_enter(hs_gates *g, int queue)
{
    if (!g)
        return true;
    uint64_t open = 0, taken = milliseconds() << HS_RANK_BITS | (uint64_t)g->rank;
    return atomic_compare_exchange_strong(&g->gates[queue].holder, &open, taken);
}

void hs_gate_leave(hs_gates *g, int queue)
{
    if (g)
        atomic_store_explicit(&g->gates[queue].holder, 0, memory_order_release);
}

int hs_gate_hogger(const hs_gates *g, double seconds)
{
    for (int queue = 0; g && queue < g->board.size; queue++) {
        uint64_t holder = atomic_load(&g->gates[queue].holder);
        if (holder && (double)milliseconds() - (double)(holder >> HS_RANK_BITS) > seconds * 1e3)
            return (int)(holder % HS_MAX_RANKS);
    }
    return -1;
}
