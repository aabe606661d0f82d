/* Gates in front of the shm provider's locks.
 *
 * That provider guards each rank's queue with a spin lock in shared memory. If a rank dies while it
 * holds one, whoever comes next spins inside libfabric for ever. So a rank takes a queue's gate
 * before it lets the provider near the queue. A gate is only ever tried, and it names its holder.
 */
#pragma once

#include <hearsay.h>
#include <stdbool.h>

typedef struct hs_gates hs_gates;

/* Every rank of the job opens the same gates. */
hearsay_status hs_gates_open(hs_gates **, uint64_t job, int rank, int size);
/* Removes their name, once all have. */
void hs_gates_unlink(const hs_gates *);
void hs_gates_close(hs_gates *);

/* With NULL for the gates, every one is open. */
bool hs_gate_enter(hs_gates *, int queue);
void hs_gate_leave(hs_gates *, int queue);

/* A rank that has held a gate for `seconds`, or -1. */
int hs_gate_hogger(const hs_gates *, double seconds);
