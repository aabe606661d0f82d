/* Long messages between the ranks of one host, which the receiver reads from the sender's memory.
 *
 * The shm provider does the same, but holds its queue's lock while it copies, so that two ranks
 * take turns where they could both copy. So the provider carries only a ticket, and the copy is
 * ours.
 *
 * It rests on this: a message for a long receive is as long as that, or empty.
 */
#pragma once

#include "transport/transport.h"

typedef struct {
    void *address;
    size_t length;
    int32_t slot;
} hs_ticket;

typedef struct hs_puller hs_puller;

/* Every rank of the host opens one. Call hs_puller_close whatever the result. */
hearsay_status hs_puller_open(hs_puller **, uint64_t job, int rank, int size);
void hs_puller_unlink(const hs_puller *);
void hs_puller_close(hs_puller *);

/* Once the peer has opened its own, and before any traffic. If the kernel will not let this rank
 * read that one, nobody gives it tickets. */
void hs_puller_meet(hs_puller *, int peer);

/* Whether a ticket travels in place of the request's buffer. It is received into `aside`, so that a
 * broken round leaves no address among the weights. The puller may be NULL. */
bool hs_is_pulled(const hs_puller *, const hs_request *);

/* False if too many are out. Once it is sent, lend the request. */
bool hs_make_ticket(const hs_puller *, const hs_request *, hs_ticket *);
void hs_lend(hs_puller *, hs_request *, hs_ticket);

/* Returns up to `room` lent requests that have been read. */
int hs_collect_loans(hs_puller *, hs_request **done, int room);

/* Completes a pulled receive that got `arrived` bytes. */
void hs_redeem(hs_puller *, hs_request *, size_t arrived);
