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
} hs_cma_descriptor;

typedef struct hs_cma hs_cma;

/* Every rank of the host opens one. Call hs_cma_close whatever the result. */
hearsay_status hs_cma_open(hs_cma **, uint64_t job, int rank, int size);
void hs_cma_unlink(const hs_cma *);
void hs_cma_close(hs_cma *);

/* Once the peer has opened its own, and before any traffic. If the kernel will not let this rank
 * read that one, nobody gives it tickets. */
void hs_cma_add_peer(hs_cma *, int peer);

/* Whether a ticket travels in place of the request's buffer. It is received into `aside`, so that a
 * broken round leaves no address among the weights. The puller may be NULL. */
bool hs_cma_applies(const hs_cma *, const hs_message *);

/* False if too many are out. Once it is sent, lend the request. */
bool hs_cma_make_descriptor(const hs_cma *, const hs_message *, hs_cma_descriptor *);
void hs_cma_sent(hs_cma *, hs_message *, hs_cma_descriptor);

/* Returns up to `room` lent requests that have been read. */
int hs_cma_poll_sends(hs_cma *, hs_message **done, int room);

/* Completes a pulled receive that got `arrived` bytes. */
void hs_cma_read(hs_cma *, hs_message *, size_t arrived);
