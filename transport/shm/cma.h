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

#include "transport/shm/segment.h"
#include "transport/transport.h"

typedef struct {
    void *address;
    size_t length;
    int32_t slot;
} hs_cma_descriptor;

/* Starts zeroed, and must not move once it is open. Until then CMA applies to no request. */
typedef struct {
    hs_shm_segment segment;
    struct hs_cma_rank *ranks, *own; /* in the segment */
    uint64_t cookie;
    uint64_t in_use, completed; /* bit masks of send slots */
    hs_message *sends[64];      /* by slot */
} hs_cma;

/* Every rank of the host calls this. The caller unlinks and closes `segment`, whatever the result.
 */
hearsay_status hs_cma_open(hs_cma *, uint64_t job, int rank, int size);

/* Tests whether this rank may read the peer's memory. If the kernel forbids that, no rank sends
 * this rank descriptors. Call it after the peer's hs_cma_open, and before any traffic. */
void hs_cma_add_peer(hs_cma *, int peer);

/* Whether a descriptor travels in place of the request's buffer. It is received into the request's
 * `cma_descriptor`, so that an aborted round leaves no address among the weights. */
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
