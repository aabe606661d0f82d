/* The line: a way between the ranks that outlives any transport.
 *
 * A transport that has lost a peer cannot be trusted again. It may hold buffers for ever, write to
 * them when the peer wakes, or be stuck behind that peer's lock. So the survivors close it, find
 * each other by datagrams on the line, and have the line make them a new one.
 */
#pragma once

#include "transport/membership/rank_map.h"
#include "transport/transport.h"

typedef struct {
    hs_transport *transport;
    uint64_t secret[2];
} hs_connection;

typedef struct hs_oob hs_oob;
struct hs_oob {
    /* A datagram may be lost, repeated or overtaken, but it comes whole and from this job. */
    void (*send)(hs_oob *, int rank, const void *data, size_t bytes);
    /* Returns its length, or 0 if none has come. A longer one than `room` is dropped. */
    size_t (*receive)(hs_oob *, void *data, size_t room);
    /* For at most that long, or until there is one. */
    void (*wait)(hs_oob *, double seconds);
    double (*now)(hs_oob *);

    /* Succeeds only if every rank of the roster calls it with the same roster and `attempt`. */
    hearsay_status (*connect)(hs_oob *, const hs_rank_map *, uint64_t attempt, hs_connection *);
    void (*close)(hs_oob *);
};

/* For how long `connect` waits for the ranks to arrive, and then for any one step. */
static inline double hs_oob_connect_timeout(double peer_timeout)
{
    return peer_timeout > 3 ? peer_timeout : 3;
}
