/* The handshake by which two ranks agree on an asynchronous pairwise exchange (a swap), without
 * either rank's program taking part.
 *
 * A rank sends a request to one other rank, and waits for the answer. An acceptance binds both
 * ranks to one swap with each other, and neither takes on another until its own side of that swap
 * has ended. A rank that is bound or waiting defers incoming requests. A waiting rank, however,
 * refuses those of higher ranks, so no cycle of ranks can wait for each other. Requests and answers
 * are numbered, and travel in control messages (flow_control.h).
 */
#pragma once

#include "transport/flow_control.h"

/* The pairing's part of a control message. */
typedef struct {
    int64_t request;  /* the number of the request that awaits the addressee's answer, or 0 */
    int64_t answer;   /* the number of the latest request answered; negative for a refusal */
    int64_t liveness; /* grows on all ranks for as long as any rank makes requests */
} hs_pairing_message;

/* The owner sets the first two fields, starts `target` and `partner` at -1, and zeroes the rest. */
typedef struct {
    hs_flow_control *flow_control;
    int rank;
    int64_t requests, liveness;
    int target;  /* the rank whose answer this rank is waiting for, or -1 */
    int partner; /* the rank to which this rank is bound, or -1; the caller resets it */

    struct hs_pairing_requester *requesters; /* every rank that has ever sent a request */
    size_t count, next;
    bool has_unanswered;
} hs_pairing;

void hs_pairing_close(hs_pairing *);

hs_pairing_message hs_pairing_write(const hs_pairing *, int peer);
/* Returns false if memory has run out. */
bool hs_pairing_read(hs_pairing *, int peer, hs_pairing_message);

/* Whether this rank is neither waiting for an answer nor bound to a partner. */
bool hs_pairing_is_free(const hs_pairing *);

/* Asks `peer` for a swap. This rank must be free. */
void hs_pairing_request(hs_pairing *, int peer);

/* Answers the requests that need not be deferred. A rank that is not `willing` refuses them all. */
void hs_pairing_reply(hs_pairing *, bool willing);
