#include "transport/shm/cma.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/random.h"
#include "transport/shm/segment.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum { LONG_MESSAGE = 32 << 10, SLOTS = 64 };

typedef struct {
    _Alignas(HS_CACHE_LINE) atomic_uint_least64_t read; /* a bit for each slot, set by its reader */
    pid_t process;
    uint64_t *proof; /* holds `secret`, which shows that the process is the right one */
    uint64_t secret;
    bool refuses;
} line;

_Static_assert(sizeof(hs_cma_descriptor) == sizeof((hs_message){0}.aside),
               "a ticket must fill its place");

struct hs_cma {
    hs_shm_segment board;
    line *lines, *own;
    uint64_t proof;
    uint64_t lent, returned; /* slots */
    hs_message *loans[SLOTS];
};

static bool read_from(const line *peer, void *to, void *from, size_t bytes)
{
    struct iovec here = {to, bytes}, there = {from, bytes};
    return process_vm_readv(peer->process, &here, 1, &there, 1, 0) == (ssize_t)bytes;
}

void hs_cma_add_peer(hs_cma *p, int peer)
{
    const line *theirs = &p->lines[peer];
    uint64_t proof = 0;
    if (!read_from(theirs, &proof, theirs->proof, sizeof proof) || proof != theirs->secret)
        p->own->refuses = true;
}

bool hs_cma_applies(const hs_cma *p, const hs_message *request)
{
    return p && request->length >= LONG_MESSAGE &&
           !(request->sending ? &p->lines[request->peer] : p->own)->refuses;
}

bool hs_cma_make_descriptor(const hs_cma *p, const hs_message *request, hs_cma_descriptor *ticket)
{
    if (p->lent == UINT64_MAX)
        return false;
    memset(ticket, 0, sizeof *ticket);
    ticket->address = request->buffer;
    ticket->length = request->length;
    ticket->slot = __builtin_ctzll(~p->lent);
    return true;
}

void hs_cma_sent(hs_cma *p, hs_message *request, hs_cma_descriptor ticket)
{
    p->loans[ticket.slot] = request;
    p->lent |= UINT64_C(1) << ticket.slot;
}

int hs_cma_poll_sends(hs_cma *p, hs_message **done, int room)
{
    if (p->lent && atomic_load_explicit(&p->own->read, memory_order_relaxed))
        p->returned |= atomic_exchange(&p->own->read, 0) & p->lent;
    int count = 0;
    for (; p->returned && count < room; p->returned &= p->returned - 1) {
        int slot = __builtin_ctzll(p->returned);
        done[count++] = p->loans[slot];
        p->lent &= ~(UINT64_C(1) << slot);
    }
    return count;
}

void hs_cma_read(hs_cma *p, hs_message *request, size_t arrived)
{
    size_t room = request->length;
    request->length = arrived;
    if (arrived != sizeof(hs_cma_descriptor))
        return;
    hs_cma_descriptor ticket;
    memcpy(&ticket, request->aside, sizeof ticket);
    line *sender = &p->lines[request->peer];
    if (ticket.length > room ||
        !read_from(sender, request->buffer, ticket.address, ticket.length)) {
        request->error = "its memory cannot be read any more";
        return;
    }
    request->length = ticket.length;
    atomic_fetch_or(&sender->read, UINT64_C(1) << (unsigned)ticket.slot % SLOTS);
}

hearsay_status hs_cma_open(hs_cma **opened, uint64_t job, int rank, int size)
{
    hs_cma *p = *opened = hs_allocate(1, sizeof *p, "the endpoint");
    if (!p)
        return HEARSAY_ERROR_SYSTEM;
    HS_TRY(hs_shm_segment_open(&p->board, "loans", job, size, sizeof(line)));
    p->lines = p->board.parts;
    p->own = &p->lines[rank];
    p->own->process = getpid();
    p->own->proof = &p->proof;
    p->own->secret = p->proof = hs_random(job, (uint64_t)rank);
    return HEARSAY_OK;
}

void hs_cma_unlink(const hs_cma *p)
{
    hs_shm_segment_unlink(&p->board);
}

void hs_cma_close(hs_cma *p)
{
    if (p)
        hs_shm_segment_close(&p->board);
    free(p);
}
