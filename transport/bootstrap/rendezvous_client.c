/* The other ranks' side of the rendezvous: call rank 0 until it answers, or time is up. */
#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "transport/bootstrap/address_file.h"
#include "transport/bootstrap/handshake.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    hs_rendezvous *r;
    double deadline;
    double patience; /* with one address; it grows, as a crowd can make rank 0 slow */
    hs_handshake_key key;
    char obstacle[HS_ERROR_BYTES / 2]; /* what the latest try met */
} guest;

/* False with errno EACCES if the other side does not hold our token. */
static bool shake_hands(guest *g, int socket, double deadline)
{
    const hs_launch *launch = g->r->launch;
    hs_hello hello = {.host = g->r->host,
                      .patience = g->deadline - hs_now(),
                      .protocol = HS_PROTOCOL,
                      .rank = launch->rank,
                      .size = launch->size};
    uint64_t proof;
    if (hs_entropy(&hello.challenge, sizeof hello.challenge) < 0 ||
        !hs_socket_read(socket, &hello.answers, sizeof hello.answers, deadline))
        return false;
    hello.proof = hs_handshake_sign_hello(g->key, &hello);
    if (!hs_socket_write(socket, &hello, sizeof hello, deadline) ||
        !hs_socket_read(socket, &proof, sizeof proof, deadline))
        return false;
    errno = EACCES;
    return proof == hs_handshake_sign(g->key, HS_FOR_PROOF, hello.challenge);
}

static bool call(guest *g, const char *host, int port, const char *token)
{
    g->key = hs_handshake_key_of(token);
    double deadline = fmin(hs_now() + g->patience, g->deadline + 0.1);
    int *socket = &g->r->sockets[0];
    *socket = hs_socket_connect(host, port, deadline);
    if (*socket >= 0 && shake_hands(g, *socket, deadline))
        return true;
    if (errno == ETIMEDOUT)
        g->patience = fmin(g->patience * 1.5, 10);
    size_t used = strlen(g->obstacle);
    hs_format(g->obstacle + used, sizeof g->obstacle - used, "%s%s port %d: %s", used ? "; " : "",
              host, port, errno == EACCES ? "it holds another token" : strerror(errno));
    hs_socket_close(socket);
    return false;
}

static bool find_host(guest *g)
{
    const hs_launch *launch = g->r->launch;
    g->obstacle[0] = '\0';
    if (launch->token)
        return call(g, launch->host, launch->port, launch->token);
    for (int i = 0; i < launch->address_file_count; i++) {
        hs_address_file card;
        if (!hs_address_file_read(launch->address_files[i], &card))
            continue;
        for (int j = 0; j < card.address_count; j++)
            if (call(g, card.addresses[j].text, card.port, card.token))
                return true;
    }
    if (g->obstacle[0] == '\0')
        hs_format(g->obstacle, sizeof g->obstacle,
                  "%s has not appeared. If its directory is not shared between the nodes, set "
                  "HEARSAY_RENDEZVOUS to one that is",
                  launch->address_files[0]);
    return false;
}

static hearsay_status accept_welcome(guest *g, const hs_frame *frame)
{
    if (frame->status < 0)
        return hs_fail(frame->status, "%s", frame->data);
    hs_welcome welcome;
    if (frame->bytes != sizeof welcome)
        return hs_fail(HEARSAY_ERROR_MISMATCH, "rank 0 runs another version of Hearsay");
    memcpy(&welcome, frame->data, sizeof welcome);
    welcome.address.text[sizeof welcome.address.text - 1] = '\0';
    hs_rendezvous *r = g->r;
    hs_handshake_derive_secrets(r, g->key, welcome.salt);
    /* On rank 0's own host any address works, even a bridge's that leads nowhere else. */
    r->address = hs_socket_local_ip(r->sockets[0]);
    if (welcome.host == r->host || hs_socket_is_loopback(r->address.text))
        r->address = welcome.address;
    return HEARSAY_OK;
}

hearsay_status hs_rendezvous_connect(hs_rendezvous *r)
{
    double began = hs_now();
    guest g = {r, .deadline = began + r->timeout, .patience = 1};
    do {
        HS_TRY(hs_rendezvous_check_exits(r));
        if (find_host(&g)) {
            /* Rank 0 knows our deadline, and by then says who is absent. */
            hs_frame frame;
            if (hs_frame_receive(r->sockets[0], &frame, g.deadline + 1)) {
                hearsay_status status = accept_welcome(&g, &frame);
                free(frame.data);
                return status;
            }
            hs_format(g.obstacle, sizeof g.obstacle, "it was there, and went: %s", strerror(errno));
            hs_socket_close(&r->sockets[0]);
        } else if (r->launch->token && errno == EACCES) {
            return hs_fail(HEARSAY_ERROR_CONFIG,
                           "turned away by %s. HEARSAY_TOKEN must be the same on all ranks, and "
                           "the port this job's own",
                           g.obstacle);
        }
        hs_sleep(fmin(0.002 + (hs_now() - began) / 10, 0.25));
    } while (hs_now() < g.deadline);
    return hs_fail(HEARSAY_ERROR_PEER,
                   "rank 0 did not arrive within %g s (faults.start_timeout): %s", r->timeout,
                   g.obstacle);
}
