/* The transport (transport.h) among the ranks of one host, through a segment of /dev/shm that they
 * all map. The segment has a ring (ring.h) for each ordered pair of ranks, and the collectives'
 * shared pages.
 *
 * A sender copies its messages into the ring, one after another, and the receiver copies them out.
 * A message for which no receive is posted stays in the ring, with those behind it. Flow control
 * lets that happen only to a control message, and only until the next poll.
 */
#pragma once

#include "transport/transport.h"

/* Every rank of the host calls this with the same `job`. `is_local` says which of the `size` ranks
 * those are, and NULL that all are. Whatever the result, the caller closes *transport unless it is
 * NULL. */
hearsay_status hs_shm_open(hs_transport **transport, uint64_t job, int rank, int size,
                           const bool *is_local);

/* Once every rank has opened the transport, removes its file from /dev/shm, so that the file does
 * not outlive a killed rank. */
void hs_shm_unlink(hs_transport *);
