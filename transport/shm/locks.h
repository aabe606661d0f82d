/* Gates in front of the shm provider's locks.
 *
 * That provider guards each rank's queue with a spin lock in shared memory. If a rank dies while it
 * holds one, whoever comes next spins inside libfabric for ever. So a rank takes a queue's gate
 * before it lets the provider near the queue. A gate is only ever tried, and it names its holder.
 */
#pragma once

#include <hearsay.h>
#include <stdbool.h>

typedef struct hs_shm_locks hs_shm_locks;

/* Every rank of the job opens the same gates. */
hearsay_status hs_shm_locks_open(hs_shm_locks **, uint64_t job, int rank, int size);
/* Removes their name, once all have. */
void hs_shm_locks_unlink(const hs_shm_locks *);
void hs_shm_locks_close(hs_shm_locks *);

/* With NULL for the gates, every one is open. */
bool hs_shm_locks_try(hs_shm_locks *, int queue);
void hs_shm_locks_release(hs_shm_locks *, int queue);

/* A rank that has held a gate for `seconds`, or -1. */
int hs_shm_locks_stuck_holder(const hs_shm_locks *, double seconds);
