#include "transport/bootstrap/relay.h"

#include "base/clock.h"
#include "base/memory.h"
#include "transport/bootstrap/handshake.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Long enough for TCP to repeat a lost first packet. Only a faulty link takes this long. */
static const double LINK_SECONDS = 1.5;

typedef struct {
    hs_ip ip;
    int32_t port; /* 0 if the rank does not listen */
} address;

/* Bit i stands for a rank's child i. */
typedef uint8_t child_set;
_Static_assert(HS_RELAY_CHILDREN <= 8 * sizeof(child_set), "a set needs a bit for each child");

/* ---- Greetings ---- */

typedef struct {
    uint64_t child, signature;
} greeting;

static greeting greeting_for(const hs_rendezvous *r, int purpose, uint64_t child)
{
    hs_handshake_key key = {{r->secret[0], r->secret[1]}};
    return (greeting){child, hs_handshake_sign(key, purpose, child)};
}

/* As at rank 0, a new connection displaces the oldest that has yet to greet, so silent connections
 * from outside the job cannot keep a child out. */
enum { MAX_PENDING = 2 * HS_RELAY_CHILDREN };

typedef struct {
    hs_rendezvous *r;
    int listener, pending[MAX_PENDING];
    size_t accepted;
} parent;

static void admit_child(parent *p, int *socket)
{
    hs_rendezvous *r = p->r;
    greeting heard;
    ssize_t bytes = recv(*socket, &heard, sizeof heard, MSG_PEEK);
    if (bytes < 0 ? errno == EAGAIN : bytes > 0 && bytes < (ssize_t)sizeof heard)
        return;
    if (hs_socket_read(*socket, &heard, sizeof heard, 0) && heard.child > 0 &&
        heard.child < (uint64_t)r->launch->size &&
        heard.signature == greeting_for(r, HS_FOR_CHILD, heard.child).signature &&
        hs_relay_parent((int)heard.child) == r->launch->rank && r->sockets[heard.child] < 0) {
        greeting answer = greeting_for(r, HS_FOR_PARENT, heard.child);
        hs_socket_write(*socket, &answer, sizeof answer, 0);
        r->sockets[heard.child] = *socket;
        *socket = -1;
    }
    hs_socket_close(socket);
}

/* A progress callback, since a rank is a child and a parent at once. */
static void admit_children(void *self)
{
    parent *p = self;
    for (int i = 0, socket;
         p->listener >= 0 && i < HS_RELAY_CHILDREN && (socket = hs_socket_accept(p->listener)) >= 0;
         i++) {
        int *place = &p->pending[p->accepted++ % MAX_PENDING];
        hs_socket_close(place);
        *place = socket;
    }
    for (int *socket = p->pending; socket < p->pending + MAX_PENDING; socket++)
        if (*socket >= 0)
            admit_child(p, socket);
}

/* The parent may spend as long on reaching its own parent before it answers. */
static bool greet_parent(parent *self, address at)
{
    hs_rendezvous *r = self->r;
    uint64_t rank = (uint64_t)r->launch->rank;
    double seconds = fmin(LINK_SECONDS, r->timeout / 8), deadline = hs_now() + 2 * seconds;
    greeting own = greeting_for(r, HS_FOR_CHILD, rank), answer;
    int *socket = &r->sockets[hs_relay_parent((int)rank)];
    at.ip.text[sizeof at.ip.text - 1] = '\0';
    *socket = hs_socket_connect(at.ip.text, at.port, deadline - seconds);
    if (*socket >= 0 && hs_socket_write(*socket, &own, sizeof own, deadline) &&
        hs_socket_wait_readable(*socket, deadline, (hs_progress_callback){admit_children, self}) &&
        hs_socket_read(*socket, &answer, sizeof answer, deadline) &&
        answer.signature == greeting_for(r, HS_FOR_PARENT, rank).signature)
        return true;
    hs_socket_close(socket);
    return false;
}

/* ---- A client's part ---- */

/* Sends a record to rank 0, and gets one of the same size back in its place. */
static hearsay_status trade(hs_rendezvous *r, void *record, size_t bytes,
                            hs_progress_callback progress)
{
    hs_frame answer = {0};
    hearsay_status status =
        hs_rendezvous_ask(r, (hs_frame){HEARSAY_OK, bytes, record}, &answer, progress);
    if (status == HEARSAY_OK && answer.bytes != bytes)
        status = hs_fail(HEARSAY_ERROR_PEER, "rank 0's answer does not fit what this rank sent");
    if (status == HEARSAY_OK)
        memcpy(record, answer.data, bytes);
    free(answer.data);
    return status;
}

static hearsay_status link_client(parent *self)
{
    hs_rendezvous *r = self->r;
    int rank = r->launch->rank, first = hs_relay_first_child(rank);
    address a = {r->address};
    if (first < r->launch->size)
        self->listener = hs_socket_listen(a.ip.text, &a.port);
    HS_TRY(trade(r, &a, sizeof a, HS_NO_CALLBACK));
    child_set links = a.port > 0 && hs_relay_parent(rank) > 0 && greet_parent(self, a);
    HS_TRY(trade(r, &links, sizeof links, (hs_progress_callback){admit_children, self}));
    for (int i = 0; i < HS_RELAY_CHILDREN && first + i < r->launch->size; i++)
        if (!(links >> i & 1))
            hs_socket_close(&r->sockets[first + i]);
    return HEARSAY_OK;
}

/* ---- Rank 0's part ---- */

static hearsay_status introduce_parents(hs_rendezvous *r)
{
    hs_gathered all = {0};
    address none = {.port = 0};
    hs_frame own = {HEARSAY_OK, sizeof none, (char *)&none};
    HS_TRY(hs_rendezvous_collect(r, own, &all, HS_NO_CALLBACK));
    double deadline = hs_now() + r->timeout;
    for (int rank = 1; rank < r->launch->size; rank++)
        hs_frame_send(r->sockets[rank], HEARSAY_OK,
                      all.records + (size_t)hs_relay_parent(rank) * all.stride, sizeof(address),
                      deadline);
    free(all.records);
    return HEARSAY_OK;
}

static hearsay_status confirm_links(hs_rendezvous *r)
{
    int size = r->launch->size;
    hs_gathered all = {0};
    HS_TRY(HS_ALLOCATE(r->is_relayed, (size_t)size, "the rendezvous"));
    HS_TRY(hs_rendezvous_collect(r, (hs_frame){HEARSAY_OK, 1, &(char){0}}, &all, HS_NO_CALLBACK));
    for (int rank = hs_relay_first_child(1); rank < size; rank++)
        r->is_relayed[rank] = all.records[(size_t)rank * all.stride] != 0;
    free(all.records);
    double deadline = hs_now() + r->timeout;
    for (int rank = 1; rank < size; rank++) {
        child_set links = 0;
        for (int i = 0, first = hs_relay_first_child(rank); i < HS_RELAY_CHILDREN; i++)
            links |= (child_set)((first + i < size && r->is_relayed[first + i]) << i);
        hs_frame_send(r->sockets[rank], HEARSAY_OK, &links, sizeof links, deadline);
    }
    return HEARSAY_OK;
}

hearsay_status hs_relay_link(hs_rendezvous *r)
{
    if (r->launch->size <= HS_MOST_RANKS_UNRELAYED)
        return HEARSAY_OK;
    if (r->launch->rank == 0) {
        hearsay_status status = introduce_parents(r);
        status = status < 0 ? status : confirm_links(r);
        return status < 0 ? hs_rendezvous_fail_clients(r, status) : HEARSAY_OK;
    }
    parent self = {r, .listener = -1};
    for (int i = 0; i < MAX_PENDING; i++)
        self.pending[i] = -1;
    hearsay_status status = link_client(&self);
    hs_socket_close(&self.listener);
    for (int i = 0; i < MAX_PENDING; i++)
        hs_socket_close(&self.pending[i]);
    return status;
}
