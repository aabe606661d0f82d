/* How two ranks agree to swap, while neither's program takes part.
 *
 * A rank asks one other, and waits for the answer. A yes binds both to one swap with each other,
 * and neither takes on another until its end of that is over. A rank that is bound, or that is
 * waiting, puts an ask off; but if it is waiting it says no to a higher rank, so no circle of ranks
 * can wait for each other. Asks and answers are numbered, and ride on the notes.
 */
#pragma once

#include "transport/flow_control.h"

/* What a note says to its addressee. */
typedef struct {
    int64_t ask;      /* the number of the one that awaits an answer, or 0 */
    int64_t answer;   /* the number of the latest that was answered; negative for a no */
    int64_t liveness; /* grows, on all ranks, for as long as any of them asks */
} hs_pairing_message;

typedef struct {
    hs_flow_control *flow_control;
    int rank;
    int64_t asks, liveness;
    int asked;   /* whose answer this rank waits for, or -1 */
    int partner; /* to whom it is bound, or -1. Its user clears this */

    struct hs_pairing_requester *suitors; /* every rank that has ever asked */
    size_t count, room, turn;
    bool has_unanswered;
} hs_pairing;

hs_pairing hs_pairing_for(hs_flow_control *, int rank);
void hs_pairing_close(hs_pairing *);

hs_pairing_message hs_pairing_write(const hs_pairing *, int peer);
/* False if memory has run out. */
bool hs_pairing_read(hs_pairing *, int peer, hs_pairing_message);

/* Neither waiting nor bound. */
bool hs_pairing_is_free(const hs_pairing *);

/* For a rank that is free. */
void hs_pairing_request(hs_pairing *, int peer);

/* Answers the asks that can be. One that is not `willing` says no to all. */
void hs_pairing_reply(hs_pairing *, bool willing);
