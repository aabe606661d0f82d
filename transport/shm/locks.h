/* Try-locks in front of the spin locks of libfabric's shm provider.
 *
 * That provider guards each rank's queue with a spin lock in shared memory. If a rank dies while it
 * holds such a lock, the next rank spins inside libfabric for ever. So a rank takes a queue's
 * try-lock before any call that touches the queue. Nobody waits for a try-lock, and it records its
 * holder, so a dead holder can be named.
 */
#pragma once

#include <hearsay.h>
#include <stdbool.h>

typedef struct hs_shm_locks hs_shm_locks;

/* Every rank of the job opens the same locks. Call hs_shm_locks_close whatever the result. */
hearsay_status hs_shm_locks_open(hs_shm_locks **, uint64_t job, int rank, int size);
/* Removes their name from /dev/shm. Call it once all the ranks have opened them. */
void hs_shm_locks_unlink(const hs_shm_locks *);
void hs_shm_locks_close(hs_shm_locks *);

/* `queue` is the rank that owns the queue. If the locks are NULL, every try succeeds. */
bool hs_shm_locks_try(hs_shm_locks *, int queue);
void hs_shm_locks_release(hs_shm_locks *, int queue);

/* A rank that has held a lock for `seconds`, or -1. */
int hs_shm_locks_stuck_holder(const hs_shm_locks *, double seconds);
