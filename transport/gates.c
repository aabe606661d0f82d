#include "transport/gates.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "transport/transport.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* 0 when open; else the millisecond at which it was taken, above the holder's rank. */
typedef struct {
    _Alignas(64) _Atomic uint64_t holder;
} gate;

struct hs_gates {
    gate *gates;
    int rank, size;
    char name[32];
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
    *g = (hs_gates){.rank = rank, .size = size};
    hs_format(g->name, sizeof g->name, "/hearsay-%016" PRIx64, job);
    size_t bytes = (size_t)size * sizeof(gate);
    int file = shm_open(g->name, O_RDWR | O_CREAT, 0600);
    int error = file < 0 ? errno : posix_fallocate(file, 0, (off_t)bytes);
    if (!error) {
        void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (pages == MAP_FAILED)
            error = errno;
        else
            g->gates = pages;
    }
    if (file >= 0)
        close(file);
    if (error)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot make /dev/shm%s: %s", g->name,
                       strerror(error));
    return HEARSAY_OK;
}

void hs_gates_unlink(const hs_gates *g)
{
    shm_unlink(g->name);
}

void hs_gates_close(hs_gates *g)
{
    if (!g)
        return;
    hs_gates_unlink(g);
    hs_unmap_pages(g->gates, (size_t)g->size * sizeof(gate));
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
    for (int queue = 0; g && queue < g->size; queue++) {
        uint64_t holder = atomic_load(&g->gates[queue].holder);
        if (holder && (double)milliseconds() - (double)(holder >> HS_RANK_BITS) > seconds * 1e3)
            return (int)(holder % HS_MAX_RANKS);
    }
    return -1;
}
