#include "transport/shm/cma.h"

#include "base/memory.h"
#include "base/random.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum { LONG_MESSAGE = 32 << 10 };

/* What one rank publishes in the shared segment. */
typedef struct hs_cma_rank {
    _Alignas(HS_CACHE_LINE) atomic_uint_least64_t read; /* by send slot; set by the receiver */
    pid_t process;
    uint64_t *cookie; /* in that process; reading the expected value shows that the pid is right */
    uint64_t expected;
    bool cannot_read;
} rank_state;

_Static_assert(sizeof(hs_cma_descriptor) == sizeof((hs_message){0}.cma_descriptor),
               "a descriptor must fill its field");

/* The pid may name another process: in another pid namespace, or once the peer has died. So every
 * read includes the cookie. */
static bool read_from(const rank_state *peer, void *to, void *from, size_t bytes)
{
    uint64_t cookie = 0;
    struct iovec local[] = {{&cookie, sizeof cookie}, {to, bytes}},
                 remote[] = {{peer->cookie, sizeof cookie}, {from, bytes}};
    return process_vm_readv(peer->process, local, 2, remote, 2, 0) ==
               (ssize_t)(sizeof cookie + bytes) &&
           cookie == peer->expected;
}

void hs_cma_add_peer(hs_cma *c, int peer)
{
    if (!read_from(&c->ranks[peer], NULL, NULL, 0))
        c->own->cannot_read = true;
}

bool hs_cma_applies(const hs_cma *c, const hs_message *request)
{
    return c->own && request->length >= LONG_MESSAGE &&
           !(request->sending ? &c->ranks[request->peer] : c->own)->cannot_read;
}

bool hs_cma_make_descriptor(const hs_cma *c, const hs_message *request, hs_cma_descriptor *d)
{
    if (c->in_use == UINT64_MAX)
        return false;
    memset(d, 0, sizeof *d);
    d->address = request->buffer;
    d->length = request->length;
    d->slot = __builtin_ctzll(~c->in_use);
    return true;
}

void hs_cma_sent(hs_cma *c, hs_message *request, hs_cma_descriptor d)
{
    c->sends[d.slot] = request;
    c->in_use |= UINT64_C(1) << d.slot;
}

int hs_cma_poll_sends(hs_cma *c, hs_message **done, int capacity)
{
    if (c->in_use && atomic_load_explicit(&c->own->read, memory_order_relaxed))
        c->completed |= atomic_exchange(&c->own->read, 0) & c->in_use;
    int count = 0;
    for (; c->completed && count < capacity; c->completed &= c->completed - 1) {
        int slot = __builtin_ctzll(c->completed);
        done[count++] = c->sends[slot];
        c->in_use &= ~(UINT64_C(1) << slot);
    }
    return count;
}

void hs_cma_read(hs_cma *c, hs_message *request, size_t arrived)
{
    size_t capacity = request->length;
    request->length = 0;
    if (arrived == 0)
        return;
    hs_cma_descriptor d;
    memcpy(&d, request->cma_descriptor, sizeof d);
    rank_state *sender = &c->ranks[request->peer];
    if (arrived != sizeof d || d.length > capacity || (uint32_t)d.slot >= HS_COUNT(c->sends)) {
        request->error = "its message does not fit the receive";
    } else if (!read_from(sender, request->buffer, d.address, d.length)) {
        request->error = "its memory cannot be read any more";
    } else {
        request->length = d.length;
        atomic_fetch_or(&sender->read, UINT64_C(1) << d.slot);
    }
}

hearsay_status hs_cma_open(hs_cma *c, uint64_t job, int rank, int size)
{
    HS_TRY(hs_shm_segment_open(&c->segment, "loans", job, size, sizeof(rank_state)));
    c->ranks = c->segment.base;
    c->own = &c->ranks[rank];
    c->own->process = getpid();
    c->own->cookie = &c->cookie;
    c->own->expected = c->cookie = hs_random(job, (uint64_t)rank);
    return HEARSAY_OK;
}
