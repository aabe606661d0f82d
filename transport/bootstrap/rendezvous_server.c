/* Rank 0's side of the rendezvous: listen, and let in each rank that proves the token. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "transport/bootstrap/address_file.h"
#include "transport/bootstrap/handshake.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Callers that have proved nothing yet. A new one displaces the oldest, so silent strangers cannot
 * keep a rank out; a displaced rank calls again. */
enum { DOORSTEP = 128 };

typedef struct {
    int socket;
    uint64_t challenge;
    hs_hello hello;
    size_t received;
} caller;

typedef struct {
    hs_rendezvous *r;
    hs_handshake_key key;
    int listener;
    double deadline;
    caller callers[DOORSTEP];
    size_t calls;
    int present;
    hs_ip outward; /* our address as another host sees it */
} host;

static hearsay_status publish_card(host *h, int port)
{
    const hs_launch *launch = h->r->launch;
    hs_address_file card = {.port = port};
    uint64_t token[2];
    HS_TRY(hs_entropy(token, sizeof token));
    hs_format(card.token, sizeof card.token, "%016" PRIx64 "%016" PRIx64, token[0], token[1]);
    h->key = hs_handshake_key_of(card.token);
    if (!launch->one_host)
        card.address_count = hs_socket_external_ips(card.addresses, HS_MAX_ADDRESSES - 1);
    card.addresses[card.address_count++] = (hs_ip){"127.0.0.1"};

    bool published = false;
    for (int i = 0; i < launch->address_file_count; i++)
        published |= hs_address_file_write(launch->address_files[i], &card) == HEARSAY_OK;
    return published ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}

static hearsay_status open_door(host *h)
{
    const hs_launch *launch = h->r->launch;
    int port = launch->port;
    const char *loopback = launch->one_host ? "127.0.0.1" : NULL;
    if (launch->token)
        loopback = hs_socket_is_loopback(launch->host) ? launch->host : NULL;
    h->listener = launch->listen_socket ? fcntl(*launch->listen_socket, F_DUPFD_CLOEXEC, 0)
                                        : hs_socket_listen(loopback, &port);
    if (h->listener < 0)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "rank 0 cannot listen on port %d: %s", port,
                       strerror(errno));
    if (!launch->token)
        return publish_card(h, port);
    h->key = hs_handshake_key_of(launch->token);
    return HEARSAY_OK;
}

static hearsay_status answer_door(host *h)
{
    int socket = hs_socket_accept(h->listener);
    if (socket < 0 && (errno == EMFILE || errno == ENFILE))
        return hs_fail(HEARSAY_ERROR_SYSTEM,
                       "rank 0 needs an open file for each of %d ranks: raise `ulimit -n`",
                       h->r->launch->size);
    if (socket < 0)
        return HEARSAY_OK;
    caller *c = &h->callers[h->calls++ % DOORSTEP];
    hs_socket_close(&c->socket);
    *c = (caller){.socket = socket};
    HS_TRY(hs_entropy(&c->challenge, sizeof c->challenge));
    if (!hs_socket_write(socket, &c->challenge, sizeof c->challenge, 0))
        hs_socket_close(&c->socket);
    return HEARSAY_OK;
}

/* A guest is silent until its welcome, so anything to read is the end of its connection. It may
 * be restarted and come again. */
static void forget_if_gone(host *h, int rank)
{
    int *socket = &h->r->sockets[rank];
    if (*socket >= 0 && hs_socket_wait_readable(*socket, 0, (hs_progress_callback){0})) {
        hs_socket_close(socket);
        h->present--;
    }
}

static hearsay_status check_hello(host *h, const hs_hello *hello)
{
    int size = h->r->launch->size;
    if (hello->protocol != HS_PROTOCOL)
        return hs_fail(HEARSAY_ERROR_MISMATCH,
                       "rank %d runs another version of Hearsay than rank 0", hello->rank);
    if (hello->size != size || hello->rank < 1 || hello->rank >= size)
        return hs_fail(HEARSAY_ERROR_MISMATCH,
                       "rank %d was told that there are %d ranks, and rank 0 that there are %d",
                       hello->rank, hello->size, size);
    forget_if_gone(h, hello->rank);
    if (h->r->sockets[hello->rank] >= 0)
        return hs_fail(HEARSAY_ERROR_MISMATCH, "two processes claim to be rank %d", hello->rank);
    return HEARSAY_OK;
}

static hearsay_status is_ready(host *h, caller *c)
{
    const hs_hello *hello = &c->hello;
    bool genuine =
        hello->answers == c->challenge && hello->proof == hs_handshake_sign_hello(h->key, hello);
    uint64_t proof = genuine ? hs_handshake_sign(h->key, HS_FOR_PROOF, hello->challenge) : 0;
    if (!hs_socket_write(c->socket, &proof, sizeof proof, 0) || !genuine) {
        hs_socket_close(&c->socket);
        return HEARSAY_OK;
    }
    hearsay_status status = check_hello(h, hello);
    if (status < 0) {
        hs_frame_send(c->socket, status, hearsay_last_error(), strlen(hearsay_last_error()), 0);
        return status;
    }
    hs_ip reached = hs_socket_local_ip(c->socket);
    if (hello->host != h->r->host && hs_socket_is_loopback(h->outward.text))
        h->outward = hs_socket_is_loopback(reached.text) ? h->outward : reached;
    h->deadline = fmin(h->deadline, hs_now() + hello->patience);
    h->r->sockets[hello->rank] = c->socket;
    h->present++;
    c->socket = -1;
    return HEARSAY_OK;
}

static hearsay_status hear_caller(host *h, caller *c)
{
    ssize_t got = read(c->socket, (char *)&c->hello + c->received, sizeof c->hello - c->received);
    if (got > 0)
        c->received += (size_t)got;
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        hs_socket_close(&c->socket);
    return c->received == sizeof c->hello ? is_ready(h, c) : HEARSAY_OK;
}

static hearsay_status serve_once(host *h)
{
    struct pollfd watched[DOORSTEP + 1];
    for (int i = 0; i < DOORSTEP; i++)
        watched[i] = (struct pollfd){h->callers[i].socket, POLLIN, 0};
    watched[DOORSTEP] = (struct pollfd){h->listener, POLLIN, 0};
    if (poll(watched, HS_COUNT(watched), 100) <= 0)
        return hs_rendezvous_check_exits(h->r);
    for (int i = 0; i < DOORSTEP; i++)
        if (watched[i].revents)
            HS_TRY(hear_caller(h, &h->callers[i]));
    return watched[DOORSTEP].revents ? answer_door(h) : HEARSAY_OK;
}

static hearsay_status name_the_absent(const host *h)
{
    enum { MOST_NAMED = 16 };
    int size = h->r->launch->size, named = 0;
    hs_text absent = {0};
    for (int rank = 1; rank < size && named < MOST_NAMED; rank++)
        if (h->r->sockets[rank] < 0)
            hs_append(&absent, "%srank %d", named++ ? ", " : "", rank);
    hs_set_error("%s%s did not arrive within %g s (faults.start_timeout); %d of %d ranks did",
                 hs_text_string(&absent), size - h->present > named ? " and more" : "",
                 h->r->timeout, h->present, size);
    hs_text_free(&absent);
    return HEARSAY_ERROR_PEER;
}

static hearsay_status await_guests(host *h)
{
    int size = h->r->launch->size;
    HS_TRY(open_door(h));
    while (h->present < size) {
        HS_TRY(serve_once(h));
        bool late = hs_now() > h->deadline;
        for (int rank = 1; (late || h->present == size) && rank < size; rank++)
            forget_if_gone(h, rank);
        if (late && h->present < size)
            return name_the_absent(h);
    }
    return HEARSAY_OK;
}

hearsay_status hs_rendezvous_serve(hs_rendezvous *r)
{
    host h = {r, .listener = -1, .deadline = hs_now() + r->timeout, .present = 1,
              .outward = {"127.0.0.1"}};
    for (int i = 0; i < DOORSTEP; i++)
        h.callers[i].socket = -1;
    hearsay_status status = await_guests(&h);

    /* Before any guest goes on, so that its next session cannot find this one's door. */
    for (int i = 0; i < r->launch->address_file_count; i++)
        unlink(r->launch->address_files[i]);
    hs_socket_close(&h.listener);
    for (int i = 0; i < DOORSTEP; i++)
        hs_socket_close(&h.callers[i].socket);

    hs_welcome welcome = {.host = r->host, .address = h.outward};
    if (status == HEARSAY_OK)
        status = hs_entropy(&welcome.salt, sizeof welcome.salt);
    if (status < 0)
        return hs_rendezvous_fail_clients(r, status);
    r->address = h.outward;
    hs_handshake_derive_secrets(r, h.key, welcome.salt);
    /* A guest that has died by now shows in the first gather. */
    for (int rank = 1; rank < r->launch->size; rank++)
        hs_frame_send(r->sockets[rank], HEARSAY_OK, &welcome, sizeof welcome, hs_now() + 1);
    return HEARSAY_OK;
}
