/* Try-locks in front of the spin locks of libfabric's shm provider.
 *
 * That provider guards each rank's queue with a spin lock in shared memory. If a rank dies while it
 * holds such a lock, the next rank spins inside libfabric for ever. So a rank takes a queue's
 * try-lock before any call that touches the queue. Nobody waits for a try-lock, and it records its
 * holder, so a dead holder can be named.
 */
#pragma once

#include "transport/shm/segment.h"

#include <stdbool.h>

typedef struct {
    hs_shm_segment segment; /* a lock for each rank's queue */
    int rank;
} hs_shm_locks;

/* Every rank of the job opens the same locks. The caller unlinks and closes `segment`, whatever the
 * result. */
hearsay_status hs_shm_locks_open(hs_shm_locks *, uint64_t job, int rank, int size);

/* `queue` is the rank that owns the queue. On zeroed locks that were never opened, every try
 * succeeds. */
bool hs_shm_locks_try(hs_shm_locks *, int queue);
void hs_shm_locks_release(hs_shm_locks *, int queue);

/* A rank that has held a lock for `seconds`, or -1. */
int hs_shm_locks_stuck_holder(const hs_shm_locks *, double seconds);
