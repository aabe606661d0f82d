/* Long messages between the ranks of one host, by cross-memory attach (CMA): the receiver reads the
 * data from the sender's memory with process_vm_readv.
 *
 * The shm provider can do the same, but holds its queue's lock while it copies, so two ranks take
 * turns where both could be copying. Here the provider carries only a descriptor of the buffer, and
 * Hearsay makes the copy.
 *
 * Each end decides from its own request's length whether CMA applies. So a message that matches a
 * long receive must be as long as that receive, or empty.
 */
#pragma once

#include "transport/transport.h"

typedef struct {
    void *address;
    size_t length;
    int32_t slot;
} hs_cma_descriptor;

typedef struct hs_cma hs_cma;

/* Every rank of the host calls this. Call hs_cma_close whatever the result. */
hearsay_status hs_cma_open(hs_cma **, uint64_t job, int rank, int size);
void hs_cma_unlink(const hs_cma *);
void hs_cma_close(hs_cma *);

/* Tests whether this rank may read the peer's memory. If the kernel forbids that, no rank sends
 * this rank descriptors. Call it after the peer's hs_cma_open, and before any traffic. */
void hs_cma_add_peer(hs_cma *, int peer);

/* Whether a descriptor travels in place of the request's buffer. It is received into the request's
 * `cma_descriptor`, so that an aborted round leaves no address among the weights. The hs_cma may be
 * NULL. */
bool hs_cma_applies(const hs_cma *, const hs_message *);

/* Returns false if too many sends are outstanding. Once the descriptor has been sent, call
 * hs_cma_sent, which holds the request until the receiver has read the data. */
bool hs_cma_make_descriptor(const hs_cma *, const hs_message *, hs_cma_descriptor *);
void hs_cma_sent(hs_cma *, hs_message *, hs_cma_descriptor);

/* Puts up to `capacity` sends that have been read in `done`, and returns how many. */
int hs_cma_poll_sends(hs_cma *, hs_message **done, int capacity);

/* Completes a receive to which CMA applies, and for which the provider delivered `arrived`
 * bytes. */
void hs_cma_read(hs_cma *, hs_message *, size_t arrived);
