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

_Static_assert(sizeof(hs_ticket) == sizeof((hs_request){0}.aside), "a ticket must fill its place");

struct hs_puller {
    hs_board board;
    line *lines, *own;
    uint64_t proof;
    uint64_t lent, returned; /* slots */
    hs_request *loans[SLOTS];
};

static bool read_from(const line *peer, void *to, void *from, size_t bytes)
{
    struct iovec here = {to, bytes}, there = {from, bytes};
    return process_vm_readv(peer->process, &here, 1, &there, 1, 0) == (ssize_t)bytes;
}

void hs_puller_meet(hs_puller *p, int peer)
{
    const line *theirs = &p->lines[peer];
    uint64_t proof = 0;
    if (!read_from(theirs, &proof, theirs->proof, sizeof proof) || proof != theirs->secret)
        p->own->refuses = true;
}

bool hs_is_pulled(const hs_puller *p, const hs_request *request)
{
    return p && request->length >= LONG_MESSAGE &&
           !(request->sending ? &p->lines[request->peer] : p->own)->refuses;
}

bool hs_make_ticket(const hs_puller *p, const hs_request *request, hs_ticket *ticket)
{
    if (p->lent == UINT64_MAX)
        return false;
    memset(ticket, 0, sizeof *ticket);
    ticket->address = request->buffer;
    ticket->length = request->length;
    ticket->slot = __builtin_ctzll(~p->lent);
    return true;
}

void hs_lend(hs_puller *p, hs_request *request, hs_ticket ticket)
{
    p->loans[ticket.slot] = request;
    p->lent |= UINT64_C(1) << ticket.slot;
}

int hs_collect_loans(hs_puller *p, hs_request **done, int room)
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

void hs_redeem(hs_puller *p, hs_request *request, size_t arrived)
{
    size_t room = request->length;
    request->length = arrived;
    if (arrived != sizeof(hs_ticket))
        return;
    hs_ticket ticket;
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

hearsay_status hs_puller_open(hs_puller **opened, uint64_t job, int rank, int size)
{
    hs_puller *p = *opened = hs_allocate(1, sizeof *p, "the endpoint");
    if (!p)
        return HEARSAY_ERROR_SYSTEM;
    HS_TRY(hs_board_open(&p->board, "loans", job, size, sizeof(line)));
    p->lines = p->board.parts;
    p->own = &p->lines[rank];
    p->own->process = getpid();
    p->own->proof = &p->proof;
    p->own->secret = p->proof = hs_random(job, (uint64_t)rank);
    return HEARSAY_OK;
}

void hs_puller_unlink(const hs_puller *p)
{
    hs_board_unlink(&p->board);
}

void hs_puller_close(hs_puller *p)
{
    if (p)
        hs_board_close(&p->board);
    free(p);
}
