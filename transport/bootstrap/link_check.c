#include "transport/bootstrap/link_check.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/memory.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

static struct tcp_info info_of(int socket)
{
    struct tcp_info info = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

void hs_link_respond(void *responder)
{
    enum { MAX_ANSWERS = 64 }; /* so that a flood cannot keep this rank here */
    static char zeros[1 << 16];
    const hs_link_responder *r = responder;
    for (int i = 0; r->listener >= 0 && i < MAX_ANSWERS; i++) {
        int socket = hs_socket_accept(r->listener);
        if (socket < 0)
            return;
        if (hs_socket_write(socket, &r->greeting, sizeof r->greeting, 0))
            hs_socket_write(socket, zeros, hs_min(info_of(socket).tcpi_snd_mss, sizeof zeros), 0);
        hs_socket_close(&socket);
    }
}

/* Reads what has arrived, and returns whether more is to come. TCP delivers in order, so the end of
 * the stream shows that the long packet has arrived. */
static bool advance(hs_link_check *check, int socket)
{
    if (check->state == HS_LINK_UNREACHED) {
        uint64_t greeting;
        if (!hs_socket_read(socket, &greeting, sizeof greeting, 0) || greeting != check->greeting)
            return false;
        check->state = HS_LINK_DROPS_LONG_PACKETS;
        check->mtu = (int)info_of(socket).tcpi_pmtu;
    }
    char discarded[4096];
    if (hs_socket_read(socket, discarded, sizeof discarded, 0) || errno == ETIMEDOUT)
        return true;
    check->state = HS_LINK_SOUND;
    return false;
}

static hearsay_status begin(hs_link_check *checks, int count, struct pollfd *watched)
{
    for (int i = 0; i < count; i++) {
        checks[i].state = HS_LINK_UNREACHED;
        int socket = hs_socket_begin_connect(checks[i].ip, checks[i].port, checks[i].packet_bytes);
        watched[i] = (struct pollfd){socket, POLLIN, 0};
        if (socket < 0 && (errno == EMFILE || errno == ENFILE))
            return hs_fail(HEARSAY_ERROR_SYSTEM,
                           "cannot open %d files to check the links: raise `ulimit -n`", count);
    }
    return HEARSAY_OK;
}

/* `watched` has a socket for each check, and then the listener. */
static hearsay_status await(hs_link_check *checks, int count, struct pollfd *watched,
                            hs_link_responder *responder, double deadline)
{
    for (bool waits = true; waits;) {
        /* What has arrived by then still counts. */
        bool is_late = hs_now() > deadline || hs_thread_is_cancelled();
        if (poll(watched, (nfds_t)count + 1, is_late ? 0 : 10) < 0 && errno != EINTR)
            return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot wait for %d open files (`ulimit -n`): %s",
                           count + 1, strerror(errno));
        hs_link_respond(responder);
        waits = false;
        for (int i = 0; i < count; i++) {
            if (watched[i].revents && !advance(&checks[i], watched[i].fd))
                hs_socket_close(&watched[i].fd);
            waits |= watched[i].fd >= 0 && !is_late;
        }
    }
    return HEARSAY_OK;
}

hearsay_status hs_link_checks_run(hs_link_check *checks, int count, hs_link_responder *responder,
                                  double seconds)
{
    struct pollfd *watched;
    HS_TRY(HS_ALLOCATE(watched, (size_t)count + 1, "the checks of links"));
    watched[count] = (struct pollfd){responder->listener, POLLIN, 0};
    hearsay_status status = begin(checks, count, watched);
    if (status == HEARSAY_OK)
        status = await(checks, count, watched, responder, hs_now() + seconds);
    for (int i = 0; i < count && watched[i].events; i++)
        hs_socket_close(&watched[i].fd);
    free(watched);
    return status;
}
