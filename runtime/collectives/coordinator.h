/* The matcher, on the first rank, hears which collectives each rank has begun. When all the members
 * of one have, it orders them to run it. Every rank thus runs its collectives in one common order,
 * and none waits there for a program. */
#pragma once

#include "runtime/collectives/protocol.h"
#include "transport/membership/rank_map.h"

/* Starts zeroed but for the first three. */
typedef struct {
    hs_control_stream *control_stream;
    const hs_rank_map *rank_map;
    int ranks; /* that the job began with */

    void *topics; /* a search tree of the names that some member waits under */
    struct hs_coordinator_entry
        *held;          /* a match whose orders wait to see if the next can be fused with it */
    size_t fused_bytes; /* up to and with that one */
    bool serves_others; /* it has heard of a collective of which its own rank is no member */
} hs_coordinator;

/* Takes a join or an ask. It fails if the members disagree. */
hearsay_status hs_coordinator_read(hs_coordinator *, hs_control_record);

/* After the last letter for now. */
hearsay_status hs_coordinator_flush(hs_coordinator *);

void hs_coordinator_close(hs_coordinator *);
