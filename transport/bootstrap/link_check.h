/* Checks of the links between hosts over plain TCP, for the survey (survey.h).
 *
 * The host that is checked answers each connection with a short greeting, which shows that the
 * address leads to that host, and then with one packet of the full size. It is a single packet
 * because virtual switches pass a burst of packets whatever their MTU.
 */
#pragma once

#include "base/sockets.h"

#include <hearsay.h>

typedef enum { HS_LINK_UNREACHED, HS_LINK_DROPS_LONG_PACKETS, HS_LINK_SOUND } hs_link_state;

typedef struct {
    const char *ip;
    int port;
    uint64_t greeting; /* what the host must answer */
    int packet_bytes;  /* the size to try, with headers; 0 for the largest that both hosts allow */

    hs_link_state state;
    int mtu; /* this host's, towards `ip`, unless that is unreached */
} hs_link_check;

typedef struct {
    int listener; /* or -1 on a rank that does not answer */
    uint64_t greeting;
} hs_link_responder;

/* Answers the connections that are waiting. `responder` is an hs_link_responder. */
void hs_link_respond(void *responder);

/* Runs the checks all at once, for at most `seconds`, and meanwhile answers those of other hosts.
 * It fails only for a reason on this host. */
hearsay_status hs_link_checks_run(hs_link_check *, int count, hs_link_responder *, double seconds);
