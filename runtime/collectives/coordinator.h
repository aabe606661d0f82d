/* The coordinator, as in Horovod, runs on dense rank 0 and receives a request for every named
 * collective that a rank begins. When all surviving members of a collective have sent matching
 * requests, it sends each a response, which tells the member to run the collective. Every rank thus
 * runs its collectives in one common order, and a running collective never waits for a program to
 * begin it. The coordinator also decides which small all-reduces are fused. Its state lasts for one
 * epoch. */
#pragma once

#include "runtime/collectives/protocol.h"

/* Set the first three fields, and zero the rest. */
typedef struct {
    hs_control_stream *control_stream;
    const hs_rank_map *rank_map;
    int ranks; /* the number that the job began with */

    void *entries; /* a search tree of the names that have unanswered requests */
    /* A match whose responses are held back, in case the next match can be fused with it. */
    struct hs_coordinator_entry *held;
    size_t fused_bytes; /* of the batch so far, `held` included */
    bool serves_others; /* it has had a request of a group without its own rank */
} hs_coordinator;

/* Handles a request or a query. Fails if the record is damaged or the members' requests
 * disagree. */
hearsay_status hs_coordinator_read(hs_coordinator *, hs_control_record);

/* Sends any responses that are held back. Call it when no more records are waiting. */
hearsay_status hs_coordinator_flush(hs_coordinator *);

void hs_coordinator_close(hs_coordinator *);
